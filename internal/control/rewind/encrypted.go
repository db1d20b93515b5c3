package rewind

import (
	"bytes"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

func isEncrypted(value []byte) bool { return bytes.HasPrefix(value, []byte("k8s:enc:")) }

// describe returns the type and metadata of a stored object. For an encrypted
// one it asks the API server, and has only the type if the object is gone.
func (r *Rewinder) describe(ctx context.Context, record store.Record) (*metav1.PartialObjectMetadata, error) {
	if !isEncrypted(record.Value) {
		return codec.MetaOrEmpty(record.Value), nil
	}
	served, err := r.servedAt(ctx, record.Key.Dir())
	if served.resource.Empty() {
		return &metav1.PartialObjectMetadata{}, err
	}
	rest, _ := record.Key.Below(record.Key.Dir())
	namespace, name, err := toolscache.SplitMetaNamespaceKey(rest)
	if err != nil {
		return nil, err
	}
	object, err := r.Prover.Metadata.Resource(served.resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		object = &metav1.PartialObjectMetadata{}
	}
	object.SetGroupVersionKind(served.resource.GroupVersion().WithKind(served.kind))
	return object, client.IgnoreNotFound(err)
}

type servedKind struct {
	resource schema.GroupVersionResource
	kind     string
}

func (r *Rewinder) servedAt(ctx context.Context, dir store.Key) (servedKind, error) {
	if known, ok := r.kinds.Load(dir); ok {
		return known.(servedKind), nil
	}
	api, err := r.Prover.DiscoveryWithin(ctx)
	if err != nil {
		return servedKind{}, err
	}
	lists, err := api.ServerPreferredResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return servedKind{}, err
	}
	var found servedKind
	for _, list := range lists {
		gv, _ := schema.ParseGroupVersion(list.GroupVersion) // the server has written it
		for _, resource := range list.APIResources {
			if gvr := gv.WithResource(resource.Name); store.Dir(gvr.GroupResource()) == dir && found.resource.Empty() {
				found = servedKind{gvr, resource.Kind}
			}
		}
	}
	r.kinds.Store(dir, found)
	return found, nil
}
