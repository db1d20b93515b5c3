package purge

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

const workers = 16

var namespaces = corev1.SchemeGroupVersion.WithResource("namespaces")

// Namespace deletes a namespace with all in it, and returns when its name is free.
func (p Purger) Namespace(ctx context.Context, name string) error {
	api := p.Clients.Metadata.Resource(namespaces)
	ns, err := api.Get(ctx, name, metav1.GetOptions{})
	if err == nil && ns.DeletionTimestamp == nil {
		err = api.Delete(ctx, name, p.deleteOptions())
	}
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	resources, err := Resources(ctx, p.Clients, p.CRDs, true)
	if err != nil {
		return err
	}
	// Admission learns of the deletion a moment later, and allows creates until then.
	// So the namespace counts as empty only after a round that has found nothing.
	for found := true; found; {
		if found, err = p.empty(ctx, name, resources); err != nil {
			return err
		}
	}
	if err := p.finalize(ctx, name); err != nil {
		return err
	}
	return p.awaitGone(ctx, leftover{api, namespaces.GroupResource(), ns})
}

// empty deletes the namespace's objects, waits for their finalizers, and reports whether there were any objects.
func (p Purger) empty(ctx context.Context, namespace string, resources []schema.GroupVersionResource) (bool, error) {
	var found atomic.Bool
	leftovers, err := catch.Map(ctx, workers, resources, func(ctx context.Context, gvr schema.GroupVersionResource) (left []leftover, _ error) {
		api := p.Clients.Metadata.Resource(gvr).Namespace(namespace)
		list, err := api.List(ctx, metav1.ListOptions{})
		if err == nil && len(list.Items) > 0 {
			found.Store(true)
			err = catch.Each(ctx, workers, list.Items, func(ctx context.Context, obj metav1.PartialObjectMetadata) error {
				return client.IgnoreNotFound(api.Delete(ctx, obj.Name, p.deleteOptions()))
			})
			if err == nil {
				list, err = api.List(ctx, metav1.ListOptions{})
			}
		}
		if apierrors.IsNotFound(err) || apierrors.IsServiceUnavailable(err) && list == nil {
			return nil, nil // its CRD or its aggregated server has gone meanwhile
		}
		if err != nil {
			return nil, fmt.Errorf("deleting its %s: %w", gvr.GroupResource(), err)
		}
		for _, obj := range list.Items {
			if obj.DeletionTimestamp != nil {
				left = append(left, leftover{api, gvr.GroupResource(), &obj})
			}
		}
		return left, nil
	})
	if err != nil {
		return false, err
	}
	return found.Load(), p.awaitGone(ctx, slices.Concat(leftovers...)...)
}

// finalize does the namespace controller's last step.
func (p Purger) finalize(ctx context.Context, name string) error {
	api := p.Clients.CoreV1().Namespaces()
	return poll.Until(ctx, func(ctx context.Context) error {
		ns, err := api.Get(ctx, name, metav1.GetOptions{})
		if err != nil || ns.DeletionTimestamp == nil {
			return poll.Final(client.IgnoreNotFound(err))
		}
		ns.Spec.Finalizers = slices.DeleteFunc(ns.Spec.Finalizers, func(f corev1.FinalizerName) bool {
			return f == corev1.FinalizerKubernetes || slices.Contains(p.Strip, string(f))
		})
		_, err = api.Finalize(ctx, ns, metav1.UpdateOptions{})
		switch {
		case apierrors.IsConflict(err):
			return err
		case err == nil && len(ns.Spec.Finalizers) > 0:
			return fmt.Errorf("blocked by the namespace's spec.finalizers %q", ns.Spec.Finalizers)
		}
		return poll.Final(client.IgnoreNotFound(err))
	})
}

// Resources returns every resource that can be listed and deleted. A custom one has its storage version, which needs no conversion.
func Resources(ctx context.Context, c *kube.Clients, index *crdstate.Index, onlyNamespaced bool) ([]schema.GroupVersionResource, error) {
	served, err := c.PreferredResources(ctx)
	if err != nil {
		return nil, err
	}
	crds, err := index.List(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	var resources []schema.GroupVersionResource
	for _, r := range served {
		// events.k8s.io is a second view of the core events.
		if onlyNamespaced && !r.Namespaced || r.Group == "events.k8s.io" || !sets.New(r.Verbs...).HasAll("list", "delete") {
			continue
		}
		gvr := schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Name}
		if crd := crdstate.Named(crds, gvr.GroupResource().String()); crd != nil {
			gvr = crdstate.Resource(crd)
		}
		resources = append(resources, gvr)
	}
	return resources, nil
}
