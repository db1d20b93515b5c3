package replica

import (
	"context"
	"time"

	toolscache "k8s.io/client-go/tools/cache"

	"github.com/steadyenv/steadyenv/internal/base/catch"
)

// guardedInformer recovers its handlers' panics, which would end the process.
type guardedInformer struct {
	toolscache.SharedIndexInformer
	replica *Replica
}

func (i guardedInformer) RunWithContext(ctx context.Context) {
	i.replica.goroutines.Mark()
	i.SharedIndexInformer.RunWithContext(ctx)
}

func (i guardedInformer) guard(h toolscache.ResourceEventHandler) guardedHandler {
	i.replica.goroutines.Mark() // the handler's goroutines are children of this one
	return guardedHandler{h, i.replica, "an event handler of " + i.replica.cfg.Name}
}

type registration = toolscache.ResourceEventHandlerRegistration

func (i guardedInformer) AddEventHandler(h toolscache.ResourceEventHandler) (registration, error) {
	return i.SharedIndexInformer.AddEventHandler(i.guard(h))
}

func (i guardedInformer) AddEventHandlerWithResyncPeriod(h toolscache.ResourceEventHandler, period time.Duration) (registration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(i.guard(h), period)
}

func (i guardedInformer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (registration, error) {
	added, err := i.SharedIndexInformer.AddEventHandlerWithOptions(i.guard(h), opts)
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
	replica *Replica
	where   string
}

func (h guardedHandler) OnAdd(obj any, initial bool) { h.call(func() { h.inner.OnAdd(obj, initial) }) }
func (h guardedHandler) OnUpdate(old, obj any)       { h.call(func() { h.inner.OnUpdate(old, obj) }) }
func (h guardedHandler) OnDelete(obj any)            { h.call(func() { h.inner.OnDelete(obj) }) }

func (h guardedHandler) call(fn func()) {
	catch.Run(h.where, fn, h.replica.report)
}
