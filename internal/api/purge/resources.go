package purge

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
)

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
