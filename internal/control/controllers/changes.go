package controllers

import (
	"context"
	"errors"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// changes watches the CRDs' metadata.
type changes struct {
	wake poll.Signal

	mu     sync.Mutex
	viewed map[types.UID]bool
	// missed is set when a CRD was made and deleted between two views. The views are then
	// equal, but the controllers may have discovered that CRD, and so must be restarted.
	missed bool
}

// adopt notes a new view, and reports whether a CRD was missed since the last.
func (c *changes) adopt(v *view) (missed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()

	for _, crd := range v.crds {
		c.viewed[crd.UID] = true
	}
	missed, c.missed = c.missed, false
	return missed
}

func (c *changes) missedOne() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.missed
}

func (c *changes) watch(ctx context.Context, clients *kube.Clients) {
	api := clients.Metadata.Resource(crdstate.GVR)
	_ = poll.Until(ctx, func(ctx context.Context) error { // until ctx ends
		list, err := api.List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return err
		}
		w, err := api.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
		if err != nil {
			return err
		}
		defer w.Stop()
		c.wake.Send() // for what happened while no watch was open
		for event := range w.ResultChan() {
			if crd, ok := event.Object.(metav1.Object); ok && event.Type == watch.Deleted {
				c.mu.Lock()
				c.missed = c.missed || !c.viewed[crd.GetUID()]
				c.mu.Unlock()
			}
			c.wake.Send()
		}
		return errors.New("the watch ended")
	})
}
