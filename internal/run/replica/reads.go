package replica

import (
	"context"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// kinds knows the resource of each object that passes through a manager's cache.
type kinds struct {
	scheme    *runtime.Scheme
	mapper    meta.RESTMapper
	resources sync.Map // by kindKey
}

// kindKey has a kind only where the Go type does not tell it.
type kindKey struct {
	goType reflect.Type
	kind   schema.GroupVersionKind
}

// resourceOf takes an object or a list of a kind that the cache has found, and spells its resource like "jobs.batch".
func (k *kinds) resourceOf(obj runtime.Object) string {
	key := kindKey{reflect.TypeOf(obj), obj.GetObjectKind().GroupVersionKind()}
	if resource, known := k.resources.Load(key); known {
		return resource.(string)
	}
	kind, err := apiutil.GVKForObject(obj, k.scheme)
	if err != nil {
		return ""
	}
	if meta.IsListType(obj) {
		kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	}
	mapping, err := k.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return ""
	}
	resource := mapping.Resource.GroupResource().String()
	k.resources.Store(key, resource)
	return resource
}

func (c promptCache) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	err := c.Cache.Get(ctx, key, obj, opts...)
	read := history.Request{Verb: "get", Object: history.Object{Namespace: key.Namespace, Name: key.Name}}
	switch {
	case err == nil:
		c.replica.date(obj)
		read.Code, read.Revision = http.StatusOK, history.ParseRevision(obj.GetResourceVersion())
		c.replica.recordRead(ctx, read, obj)
	case apierrors.IsNotFound(err):
		read.Code = http.StatusNotFound
		c.replica.recordRead(ctx, read, obj)
	case ctx.Err() == nil:
		read.Message = err.Error()
		c.replica.recordRead(ctx, read, obj)
	}
	return err
}

func (c promptCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	read := history.Request{Verb: "list", Object: history.Object{Namespace: new(client.ListOptions).ApplyOptions(opts).Namespace}}
	if err := c.Cache.List(ctx, list, opts...); err != nil {
		if read.Message = err.Error(); ctx.Err() == nil {
			c.replica.recordRead(ctx, read, list)
		}
		return err
	}
	read.Code = http.StatusOK
	_ = meta.EachListItem(list, func(item runtime.Object) error { // the cache has just filled it
		if object, ok := item.(client.Object); ok {
			c.replica.date(object)
			read.Revision = max(read.Revision, history.ParseRevision(object.GetResourceVersion()))
		}
		return nil
	})
	c.replica.recordRead(ctx, read, list)
	return nil
}

func (r *Replica) recordRead(ctx context.Context, read history.Request, obj runtime.Object) {
	read.Resource, read.Cached, read.Sent, read.Reconcile = r.kinds.resourceOf(obj), true, time.Now(), history.ReconcileOf(ctx)
	r.cfg.Tap.Record(history.Record{Request: &read})
}
