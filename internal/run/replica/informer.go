package replica

import (
	"context"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
)

// guardedInformer records its handlers' events, and recovers their panics, which would end the process.
type guardedInformer struct {
	toolscache.SharedIndexInformer
	replica  *Replica
	resource string
}

func (i guardedInformer) RunWithContext(ctx context.Context) {
	i.replica.goroutines.Mark()
	i.SharedIndexInformer.RunWithContext(ctx)
}

func (i guardedInformer) guard(h toolscache.ResourceEventHandler) *guardedHandler {
	i.replica.goroutines.Mark() // the handler's goroutines are children of this one
	return newGuardedHandler(h, i.replica, i.resource)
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
