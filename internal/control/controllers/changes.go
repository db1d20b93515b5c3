package controllers

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// changes watches the CRDs' metadata.
type changes struct {
	wake poll.Signal
	// viewed has the UIDs of the CRDs that have been in a view.
	viewed sync.Map
	// missed is set when a CRD was made and deleted between two views. The views are then
	// equal, but the controllers may have discovered that CRD, and so must be restarted.
	missed atomic.Bool
}

// adopt notes a new view, and reports whether a CRD was missed since the last.
func (c *changes) adopt(v *view) (missed bool) {
	for _, crd := range v.crds {
		c.viewed.Store(crd.UID, nil)
	}
	return c.missed.Swap(false)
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
				if _, viewed := c.viewed.Load(crd.GetUID()); !viewed {
					c.missed.Store(true)
				}
			}
			c.wake.Send()
		}
		return errors.New("the watch ended")
	})
}
