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
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// CRD is short for the API type.
type CRD = apiextensionsv1.CustomResourceDefinition

// lag is an answer of the server that shows that it has not caught up yet.
type lag string

func (l lag) Error() string { return string(l) }

// compareDiscovery returns a [lag] unless every form of discovery lists exactly the served versions of CRDs that exist,
// or none of the versions of CRDs that do not.
func compareDiscovery(ctx context.Context, c *kube.Clients, crds []*CRD, exist bool) error {
	var aggregated apidiscoveryv2.APIGroupDiscoveryList
	if err := getJSON(ctx, c, &aggregated, discovery.AcceptV2+","+discovery.AcceptV1, "apis"); err != nil {
		return err
	}
	var groups metav1.APIGroupList
	if err := getJSON(ctx, c, &groups, discovery.AcceptV1, "apis"); err != nil {
		return err
	}
	_, aggregatedLists, _ := discovery.SplitGroupsAndResources(aggregated) // which leaves out stale versions
	lists := map[schema.GroupVersion]*metav1.APIResourceList{}
	for _, crd := range crds {
		plural := crd.Spec.Names.Plural
		for _, v := range crd.Spec.Versions {
			gv, wanted := schema.GroupVersion{Group: crd.Spec.Group, Version: v.Name}, exist && v.Served
			if lists[gv] == nil {
				lists[gv] = &metav1.APIResourceList{}
				if err := getJSON(ctx, c, lists[gv], discovery.AcceptV1, "apis", gv.String()); err != nil && !apierrors.IsNotFound(err) {
					return err
				}
			}
			agrees := has(lists[gv], plural) == wanted
			if aggregated.Kind == "APIGroupDiscoveryList" {
				agrees = agrees && has(aggregatedLists[gv], plural) == wanted
			}
			// A version that is named in /apis and has no resources makes
			// clients report a failed discovery.
			if agrees && slices.Contains(metav1.ExtractGroupVersions(&groups), gv.String()) == (len(lists[gv].APIResources) > 0) {
				continue
			}
			if wanted {
				return lag(fmt.Sprintf("discovery does not list %s in %s yet", plural, gv))
			}
			return lag(fmt.Sprintf("discovery still lists %s in %s", plural, gv))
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

func has(list *metav1.APIResourceList, plural string) bool {
	return list != nil && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == plural })
}
