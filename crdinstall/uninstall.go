package crdinstall

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// Uninstall deletes the CRDs and their objects, last first. It returns when
// they are gone from storage and discovery; a CRD that is not installed is no
// error. After the time-out, the error names the objects and finalizers that
// block a CRD.
func Uninstall(ctx context.Context, cfg *rest.Config, crds []CRD, opts Options) error {
	return withTasks("uninstalling", cfg, crds, opts, func(tasks []*task) error {
		slices.Reverse(tasks)
		return inTurn(ctx, tasks, opts.Pause, (*task).uninstall)
	})
}

func (t *task) uninstall(ctx context.Context) error {
	listed := t.Object
	if err := t.fetch(ctx); err == nil {
		listed = t.stored
		if err := t.delete(ctx); err != nil {
			return err
		}
		if err := t.awaitRemoved(ctx); err != nil {
			return err
		}
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	return crdstate.Await(ctx, &t.retrier, "discovery", func(ctx context.Context) error {
		return crdstate.Unlisted(ctx, t.clients, listed)
	})
}

func (t *task) delete(ctx context.Context) error {
	err := t.retrier.Do(ctx, "delete", func(ctx context.Context) error {
		return t.request("DELETE").Name(t.Object.Name).Do(ctx).Error()
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (t *task) awaitRemoved(ctx context.Context) error {
	err := kube.AwaitGone(ctx, t.clients.Metadata.Resource(crdstate.GVR), t.stored)
	if err == nil {
		return nil
	}
	ctx, cancel := kube.CleanupContext(ctx)
	defer cancel()
	// Both reads only improve the message.
	var now crdstate.CRD
	if t.request("GET").Name(t.Object.Name).Do(ctx).Into(&now) == nil {
		t.stored = &now
	}
	var blockers []string
	gvr := crdstate.Resource(t.stored)
	if list, err := t.clients.Metadata.Resource(gvr).List(ctx, metav1.ListOptions{Limit: 500}); err == nil {
		for i := range list.Items {
			blockers = append(blockers, kube.DescribeBlocker(gvr.GroupResource(), &list.Items[i]))
		}
	}
	if len(blockers) == 0 {
		blockers = append(blockers, kube.DescribeBlocker(crdstate.GVR.GroupResource(), t.stored))
	}
	return fmt.Errorf("%w; blocked by %s", err, kube.Enumerate(blockers))
}
