// Package purge deletes objects and namespaces, and waits until they are gone.
package purge

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
)

// Patience is how long finalizers get by default.
const Patience = 30 * time.Second

// Purger deletes from one cluster.
type Purger struct {
	Clients *kube.Clients
	CRDs    *crdstate.Index
	// Bare is set if no kubelet runs, and perhaps no controller. The purger then deletes pods
	// without a grace period, and removes the finalizers of Kubernetes' own controllers.
	Bare bool
	// Strip has finalizers to remove instead of waiting for them.
	Strip []string
	// StripAll removes all finalizers of objects.
	StripAll bool
}

// IsBare reports whether a cluster is only an API server, as envtest's is. A real
// cluster has a controller manager, which holds a lease or has published the cluster's CA.
func IsBare(ctx context.Context, c *kube.Clients) bool {
	_, lease := c.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, "kube-controller-manager", metav1.GetOptions{})
	_, ca := c.CoreV1().ConfigMaps(metav1.NamespaceDefault).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	return apierrors.IsNotFound(lease) && apierrors.IsNotFound(ca)
}

func (p Purger) deleteOptions() metav1.DeleteOptions {
	opts := metav1.DeleteOptions{PropagationPolicy: ptr.To(metav1.DeletePropagationBackground)}
	if p.Bare {
		opts.GracePeriodSeconds = ptr.To[int64](0)
	}
	return opts
}

// Object deletes the object of that name, whoever has created it, and returns when it is gone.
func (p Purger) Object(ctx context.Context, gvr schema.GroupVersionResource, key client.ObjectKey) error {
	if gvr.GroupResource() == namespaces.GroupResource() {
		return p.Namespace(ctx, key.Name)
	}
	api := p.Clients.Metadata.Resource(gvr).Namespace(key.Namespace)
	obj, err := api.Get(ctx, key.Name, metav1.GetOptions{})
	if err == nil {
		err = api.Delete(ctx, key.Name, p.deleteOptions())
	}
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	return p.awaitGone(ctx, leftover{api, gvr.GroupResource(), obj})
}

// leftover is an object that has been deleted, and may still exist.
type leftover struct {
	api      metadata.ResourceInterface
	resource schema.GroupResource
	obj      *metav1.PartialObjectMetadata
}

// awaitGone waits until the objects are gone. Its error names those that stay, and their finalizers.
func (p Purger) awaitGone(ctx context.Context, leftovers ...leftover) error {
	// All are stripped before any is awaited, since one object's finalizer may wait for another object.
	err := catch.Each(ctx, workers, leftovers, func(ctx context.Context, l leftover) error { return p.strip(ctx, l.api, l.obj) })
	for err == nil && len(leftovers) > 0 {
		if err = kube.AwaitGone(ctx, leftovers[0].api, leftovers[0].obj); err == nil {
			leftovers = leftovers[1:]
		}
	}
	if err == nil {
		return nil
	}
	ctx, cancel := kube.CleanupContext(ctx)
	defer cancel()
	var blockers []string
	for _, l := range leftovers {
		if now, failed := l.api.Get(ctx, l.obj.Name, metav1.GetOptions{}); !apierrors.IsNotFound(failed) {
			blockers = append(blockers, kube.DescribeBlocker(l.resource, cmp.Or(now, l.obj)))
		}
	}
	slices.Sort(blockers)
	return fmt.Errorf("%w; blocked by %s", err, kube.Enumerate(blockers))
}

func (p Purger) strip(ctx context.Context, api metadata.ResourceInterface, obj *metav1.PartialObjectMetadata) error {
	stripped := func(finalizer string) bool {
		ofCollector := finalizer == metav1.FinalizerDeleteDependents || finalizer == metav1.FinalizerOrphanDependents
		return p.StripAll || slices.Contains(p.Strip, finalizer) || p.Bare && (ofCollector || facts.IsKubernetesFinalizer(finalizer))
	}
	if !slices.ContainsFunc(obj.Finalizers, stripped) {
		return nil
	}
	return client.IgnoreNotFound(kube.UntilNoConflict(ctx, func() error {
		now, err := api.Get(ctx, obj.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		patch, err := json.Marshal(map[string]any{"metadata": map[string]any{
			"resourceVersion": now.ResourceVersion, "finalizers": slices.DeleteFunc(now.Finalizers, stripped),
		}})
		if err == nil {
			_, err = api.Patch(ctx, obj.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return err
	}))
}
