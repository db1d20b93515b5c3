package rewind

import (
	"bytes"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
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
	if served.Name == "" {
		return &metav1.PartialObjectMetadata{}, err
	}
	gv, stored := schema.GroupVersion{Group: served.Group, Version: served.Version}, record.Key.Object()
	object, err := r.Prover.Metadata.Resource(gv.WithResource(served.Name)).Namespace(stored.Namespace).Get(ctx, stored.Name, metav1.GetOptions{})
	if err != nil {
		object = &metav1.PartialObjectMetadata{}
	}
	object.SetGroupVersionKind(gv.WithKind(served.Kind))
	return object, client.IgnoreNotFound(err)
}

// servedAt returns the resource that is stored in a directory. Its name is empty if none is served.
func (r *Rewinder) servedAt(ctx context.Context, dir store.Key) (metav1.APIResource, error) {
	if known, ok := r.kinds.Load(dir); ok {
		return known.(metav1.APIResource), nil
	}
	resources, err := r.Prover.PreferredResources(ctx)
	for _, resource := range resources {
		if store.Dir(schema.GroupResource{Group: resource.Group, Resource: resource.Name}) == dir {
			r.kinds.Store(dir, resource)
			return resource, nil
		}
	}
	return metav1.APIResource{}, err
}
