package purge

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/logs"
)

// Resources returns every kind that can be listed and deleted; custom kinds in
// their storage version, which needs no conversion.
func Resources(ctx context.Context, c *kube.Clients, index *crdstate.Index, onlyNamespaced bool) ([]schema.GroupVersionResource, error) {
	api, err := c.DiscoveryWithin(ctx)
	if err != nil {
		return nil, err
	}
	lists, err := api.ServerPreferredResources()
	if discovery.IsGroupDiscoveryFailedError(err) && ctx.Err() == nil {
		// What an aggregated server holds is out of reach while it is down.
		logs.Info(ctx, "passing over unavailable API groups", "error", err.Error())
	} else if err != nil {
		return nil, fmt.Errorf("discovering the kinds: %w", err)
	}
	crds, err := index.List(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	var resources []schema.GroupVersionResource
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists) {
		gv, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, r := range list.APIResources {
			// events.k8s.io is a second view of the core events.
			if onlyNamespaced && !r.Namespaced || gv.Group == "events.k8s.io" {
				continue
			}
			gvr := gv.WithResource(r.Name)
			if i := slices.IndexFunc(crds, func(crd *crdstate.CRD) bool { return crd.Name == gvr.GroupResource().String() }); i >= 0 {
				gvr = crdstate.Resource(crds[i])
			}
			resources = append(resources, gvr)
		}
	}
	return resources, nil
}
