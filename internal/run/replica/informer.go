package replica

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/run/goroutines"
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

// ErrorHandlers has no lock, so this is the only safe time to add to it.
func init() { utilruntime.ErrorHandlers = append(utilruntime.ErrorHandlers, onError) }

// onError sees what client-go's informers report, and keeps the errors that come neither from the server nor from the network.
func onError(_ context.Context, err error, _ string, _ ...any) {
	var refusal apierrors.APIStatus
	if err == nil || errors.As(err, &refusal) || errors.As(err, new(net.Error)) || !strings.HasPrefix(err.Error(), upstream.ListFailed) {
		return
	}
	if r, ok := goroutines.Current().(*Replica); ok {
		r.update(func() { r.unreadable, r.unreadableAt = err, time.Now() })
	}
}

// Unreadable returns when one of the replica's informers last failed to take in a list, and why.
func (r *Replica) Unreadable() (time.Time, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unreadableAt, r.unreadable
}
