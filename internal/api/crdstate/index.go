package crdstate

import (
	"context"
	"slices"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/locked"
)

// GVR is the resource of CRDs themselves.
var GVR = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

// Index lists a cluster's CRDs without their schemas, and fetches each only
// when it has changed.
type Index struct {
	clients *kube.Clients
	listing sync.Mutex // keeps two calls of List from fetching the same CRD
	known   locked.Value[map[string]*CRD]
}

// NewIndex returns an empty index.
func NewIndex(c *kube.Clients) *Index { return &Index{clients: c} }

// List returns the CRDs that exist now. Callers must not change them.
func (x *Index) List(ctx context.Context) ([]*CRD, error) {
	x.listing.Lock()
	defer x.listing.Unlock()
	list, err := x.clients.Metadata.Resource(GVR).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	known := map[string]*CRD{}
	var crds []*CRD
	for _, item := range list.Items {
		crd := x.Known()[item.Name]
		if crd == nil || crd.ResourceVersion != item.ResourceVersion {
			crd, err = x.clients.CRDs.CustomResourceDefinitions().Get(ctx, item.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				continue
			}
			if err != nil {
				return nil, err
			}
			crd.ManagedFields, crd.Annotations = nil, nil
			for i := range crd.Spec.Versions {
				crd.Spec.Versions[i].Schema = nil
			}
		}
		known[crd.Name] = crd
		crds = append(crds, crd)
	}
	x.Remember(known)
	return crds, nil
}

// Known returns the CRDs of the last List.
func (x *Index) Known() map[string]*CRD { return x.known.Load() }

// Remember takes what an earlier index of the same cluster has known. List fetches what has changed since.
func (x *Index) Remember(known map[string]*CRD) { x.known.Store(known) }

// Named returns the CRD of that name, or nil.
func Named(crds []*CRD, name string) *CRD {
	if i := slices.IndexFunc(crds, func(crd *CRD) bool { return crd.Name == name }); i >= 0 {
		return crds[i]
	}
	return nil
}
