package operator

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/webhooks"
)

// startingKey marks the context with which a controller starts its sources.
type startingKey struct{}

var errNotSynced = errors.New("not synced")

func (r *replica) guardCache(opts *manager.Options) {
	newCache, newInformer := opts.NewCache, opts.Cache.NewInformer
	if newCache == nil {
		newCache = cache.New
	}
	if newInformer == nil {
		newInformer = toolscache.NewSharedIndexInformer
	}
	opts.Cache.NewInformer = func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		return guardedInformer{newInformer(lw, obj, resync, indexers), r}
	}
	opts.NewCache = func(config *rest.Config, opts cache.Options) (cache.Cache, error) {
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
	replica *replica
}

// Start comes after the replica's own conversion webhook, as the manager
// intends but does not ensure. Informers would back off without it, or read what
// a Reset has deleted from a cache that could not convert the deletion.
func (c promptCache) Start(ctx context.Context) error {
	if r := c.replica; r.server.Serves(webhooks.ConversionPath) {
		checker := r.server.StartedChecker()
		err := poll.Until(r.life, func(context.Context) error { return checker(nil) })
		if err == nil {
			err = r.operator.base.site.ConversionServed(r.life)
		}
		if err != nil && r.life.Err() == nil {
			return err
		}
	}
	return c.Cache.Start(ctx)
}

func (c promptCache) WaitForCacheSync(ctx context.Context) bool {
	patience := 100 * time.Microsecond
	return poll.Until(ctx, func(ctx context.Context) error {
		look, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		patience = min(patience+patience/4, time.Second)
		// A manager that is stopped before its caches sync would spin for ever.
		if c.Cache.WaitForCacheSync(look) || c.replica.life.Err() != nil {
			return nil
		}
		return errNotSynced
	}) == nil
}

func (c promptCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	if ctx.Value(startingKey{}) == nil || len(opts) > 0 {
		return c.Cache.GetInformer(ctx, obj, opts...)
	}
	informer, err := c.Cache.GetInformer(ctx, obj, cache.BlockUntilSynced(false))
	if meta.IsNoMatchError(err) || runtime.IsNotRegisteredError(err) {
		// The source would try again every 10 s, for two minutes.
		c.replica.failStart(errors.Join(errors.New("a controller watches a kind that is not installed, or not in the scheme"), err))
	}
	if err != nil {
		return nil, err
	}
	return informer, awaitSynced(ctx, informer.HasSynced)
}

func awaitSynced(ctx context.Context, synced func() bool) error {
	return poll.Until(ctx, func(context.Context) error {
		if synced() {
			return nil
		}
		return errNotSynced
	})
}

// guardedInformer recovers its handlers' panics, which would end the process.
type guardedInformer struct {
	toolscache.SharedIndexInformer
	replica *replica
}

type registration = toolscache.ResourceEventHandlerRegistration

func (i guardedInformer) AddEventHandler(h toolscache.ResourceEventHandler) (registration, error) {
	return i.SharedIndexInformer.AddEventHandler(guardedHandler{h, i.replica})
}

func (i guardedInformer) AddEventHandlerWithResyncPeriod(h toolscache.ResourceEventHandler, period time.Duration) (registration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(guardedHandler{h, i.replica}, period)
}

func (i guardedInformer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (registration, error) {
	added, err := i.SharedIndexInformer.AddEventHandlerWithOptions(guardedHandler{h, i.replica}, opts)
	if err == nil && i.HasSynced() {
		// A source looks at the registration right away, and then after 100 ms.
		ctx, cancel := context.WithTimeout(i.replica.life, 50*time.Millisecond)
		defer cancel()
		_ = awaitSynced(ctx, added.HasSynced)
	}
	return added, err
}

type guardedHandler struct {
	inner   toolscache.ResourceEventHandler
	replica *replica
}

func (h guardedHandler) OnAdd(obj any, initial bool) { h.call(func() { h.inner.OnAdd(obj, initial) }) }
func (h guardedHandler) OnUpdate(old, obj any)       { h.call(func() { h.inner.OnUpdate(old, obj) }) }
func (h guardedHandler) OnDelete(obj any)            { h.call(func() { h.inner.OnDelete(obj) }) }

func (h guardedHandler) call(fn func()) {
	failure.Catch("an event handler of "+h.replica.name, fn, h.replica.report)
}
