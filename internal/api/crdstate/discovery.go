// Package crdstate observes what an API server has made of its CRDs.
package crdstate

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// CRD is short for the API type.
type CRD = apiextensionsv1.CustomResourceDefinition

// Lag is an answer of the server that shows that it has not caught up yet.
type Lag string

func (l Lag) Error() string { return string(l) }

// Listed returns a [Lag] unless every form of discovery lists exactly the
// served versions of each CRD.
func Listed(ctx context.Context, c *kube.Clients, crds ...*CRD) error {
	return compareDiscovery(ctx, c, crds, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Served })
}

// Unlisted returns a [Lag] while any form of discovery lists one of the CRDs.
func Unlisted(ctx context.Context, c *kube.Clients, crds ...*CRD) error {
	return compareDiscovery(ctx, c, crds, func(apiextensionsv1.CustomResourceDefinitionVersion) bool { return false })
}

func compareDiscovery(ctx context.Context, c *kube.Clients, crds []*CRD, want func(apiextensionsv1.CustomResourceDefinitionVersion) bool) error {
	var aggregated apidiscoveryv2.APIGroupDiscoveryList
	if err := getJSON(ctx, c, &aggregated, discovery.AcceptV2+","+discovery.AcceptV1, "apis"); err != nil {
		return err
	}
	var groups metav1.APIGroupList
	if err := getJSON(ctx, c, &groups, discovery.AcceptV1, "apis"); err != nil {
		return err
	}
	lists := map[string]*metav1.APIResourceList{}
	for _, crd := range crds {
		group, plural := crd.Spec.Group, crd.Spec.Names.Plural
		for _, v := range crd.Spec.Versions {
			gv := group + "/" + v.Name
			if lists[gv] == nil {
				lists[gv] = &metav1.APIResourceList{}
				if err := getJSON(ctx, c, lists[gv], discovery.AcceptV1, "apis", gv); err != nil && !apierrors.IsNotFound(err) {
					return err
				}
			}
			resources := lists[gv].APIResources
			listed := slices.ContainsFunc(resources, func(r metav1.APIResource) bool { return r.Name == plural })
			agrees := listed == want(v)
			if aggregated.Kind == "APIGroupDiscoveryList" {
				agrees = agrees && inAggregated(aggregated, group, v.Name, plural) == listed
			}
			// A version that is named in /apis and has no resources makes
			// clients report a failed discovery.
			if agrees && inGroups(groups, gv) == (len(resources) > 0) {
				continue
			}
			if want(v) {
				return Lag(fmt.Sprintf("discovery does not list %s in %s yet", plural, gv))
			}
			return Lag(fmt.Sprintf("discovery still lists %s in %s", plural, gv))
		}
	}
	return nil
}

func getJSON(ctx context.Context, c *kube.Clients, into any, accept string, path ...string) error {
	result := c.Get(path...).SetHeader("Accept", accept).Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, into)
}

func inAggregated(list apidiscoveryv2.APIGroupDiscoveryList, group, version, plural string) bool {
	for _, g := range list.Items {
		for _, v := range g.Versions {
			if g.Name == group && v.Version == version && v.Freshness != apidiscoveryv2.DiscoveryFreshnessStale {
				return slices.ContainsFunc(v.Resources, func(r apidiscoveryv2.APIResourceDiscovery) bool { return r.Resource == plural })
			}
		}
	}
	return false
}

func inGroups(list metav1.APIGroupList, groupVersion string) bool {
	return slices.ContainsFunc(list.Groups, func(g metav1.APIGroup) bool {
		return slices.ContainsFunc(g.Versions, func(v metav1.GroupVersionForDiscovery) bool { return v.GroupVersion == groupVersion })
	})
}
