package replica

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/run/ages"
)

// startingKey marks the context with which a controller starts its sources.
type startingKey struct{}

func (r *Replica) guardCache(opts *manager.Options) {
	newCache, newInformer := opts.NewCache, opts.Cache.NewInformer
	if newCache == nil {
		newCache = cache.New
	}
	if newInformer == nil {
		newInformer = toolscache.NewSharedIndexInformer
	}
	opts.Cache.NewInformer = func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		if _, metadataOnly := obj.(*metav1.PartialObjectMetadata); metadataOnly {
			drainOnStop(lw)
		}
		if resync > 0 {
			r.resyncs.Add(resync)
		}
		return guardedInformer{newInformer(lw, obj, resync, indexers), r, r.kinds.resourceOf(obj)}
	}
	opts.NewCache = func(config *rest.Config, opts cache.Options) (cache.Cache, error) {
		r.kinds = &kinds{scheme: opts.Scheme, mapper: opts.Mapper}
		c, err := newCache(config, opts)
		if err != nil {
			return nil, err
		}
		return promptCache{c, r}, nil
	}
}

// promptCache shortens a manager's start, which is mostly client-go's waits of
// 100 ms between two looks at an informer.
type promptCache struct {
	cache.Cache
	replica *Replica
}

// Start comes after the replica's own conversion webhook, as the manager
// intends but does not ensure. Informers would back off without it, or read what
// a Reset has deleted from a cache that could not convert the deletion.
func (c promptCache) Start(ctx context.Context) error {
	if r := c.replica; r.server.Serves(webhooks.ConversionPath) {
		checker := r.server.StartedChecker()
		err := poll.Until(r.life, func(context.Context) error { return checker(nil) })
		if err == nil {
			err = r.cfg.Cluster.ConversionServed(r.life)
		}
		if err != nil && r.life.Err() == nil {
			return err
		}
	}
	return c.Cache.Start(ctx)
}

func (c promptCache) WaitForCacheSync(ctx context.Context) bool {
	patience := 100 * time.Microsecond
	return poll.UntilTrue(ctx, func() bool {
		look, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		patience = min(patience+patience/4, time.Second)
		// A manager that is stopped before its caches sync would spin for ever.
		return c.Cache.WaitForCacheSync(look) || c.replica.life.Err() != nil
	})
}

func (c promptCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (informer cache.Informer, err error) {
	if ctx.Value(startingKey{}) == nil || len(opts) > 0 {
		return c.Cache.GetInformer(ctx, obj, opts...)
	}
	// The operator may be installing the CRD. The source itself would try again every 10 s, for two minutes.
	patience, cancel := poll.Within(ctx, c.replica.cfg.Patience)
	defer cancel()
	_ = poll.Until(patience, func(context.Context) error {
		informer, err = c.Cache.GetInformer(ctx, obj, cache.BlockUntilSynced(false))
		if meta.IsNoMatchError(err) {
			return err
		}
		return nil
	})
	switch {
	case meta.IsNoMatchError(err):
		gvk, _ := apiutil.GVKForObject(obj, c.replica.kinds.scheme) // the cache has got that far
		c.replica.failStart(fmt.Errorf("a controller watches kind %s of %s, which is not installed after %s; "+
			"add its CRD to the cluster, or raise ProvideTimeout if the operator installs it: %w", gvk.Kind, gvk.GroupVersion(), c.replica.cfg.Patience, err))
	case runtime.IsNotRegisteredError(err):
		c.replica.failStart(fmt.Errorf("a controller watches %T, which is not in the scheme: %w", obj, err))
	}
	if err == nil && !poll.UntilTrue(ctx, informer.HasSynced) {
		return informer, poll.WithCause(ctx, errors.New("not synced"))
	}
	return informer, err
}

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
	read := history.Request{Verb: "get", Object: history.Object{Namespace: key.Namespace, Name: key.Name}}
	return c.replica.finishRead(ctx, read, obj, c.Cache.Get(ctx, key, obj, opts...))
}

func (c promptCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	read := history.Request{Verb: "list", Object: history.Object{Namespace: new(client.ListOptions).ApplyOptions(opts).Namespace}}
	return c.replica.finishRead(ctx, read, list, c.Cache.List(ctx, list, opts...))
}

// finishRead dates the object or the list that the cache has filled, records the read, and returns its error.
func (r *Replica) finishRead(ctx context.Context, read history.Request, filled runtime.Object, err error) error {
	take := func(item runtime.Object) error {
		if object, ok := item.(client.Object); ok {
			if r.usesClock.Load() {
				ages.Date(r.cfg.Cluster, object)
			}
			read.Revision = max(read.Revision, history.ParseRevision(object.GetResourceVersion()))
		}
		return nil
	}
	switch {
	case err == nil:
		read.Code = http.StatusOK
		if read.Verb == "get" {
			_ = take(filled)
		} else {
			_ = meta.EachListItem(filled, take) // the cache has just filled it
		}
	case apierrors.IsNotFound(err):
		read.Code = http.StatusNotFound
	case ctx.Err() != nil:
		return err
	default:
		read.Message = err.Error()
	}
	read.Resource, read.Cached, read.Sent, read.Reconcile = r.kinds.resourceOf(filled), true, time.Now(), history.ReconcileOf(ctx)
	r.cfg.Tap.Record(history.Record{Request: &read})
	return err
}
