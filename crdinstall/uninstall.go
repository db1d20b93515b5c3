package crdinstall

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/retry"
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
	err := t.fetch(ctx)
	if err == nil {
		err = t.delete(ctx)
	}
	if err == nil {
		err = t.awaitRemoved(ctx)
	}
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	return crdstate.AwaitUnlisted(ctx, t.clients, []*crdstate.CRD{cmp.Or(t.stored, t.Object)})
}

func (t *task) delete(ctx context.Context) error {
	return retry.Do(ctx, "delete", func(ctx context.Context) error {
		return client.IgnoreNotFound(t.request("DELETE").Name(t.Object.Name).Do(ctx).Error())
	})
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
