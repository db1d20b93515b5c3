package replica

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/base/poll"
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
		poll.UntilTrue(ctx, added.HasSynced)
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
		r.cfg.Unreadable(err)
	}
}

// drainOnStop makes the watches of lw discard their last events when they are
// stopped. controller-runtime passes metadata-only events through watch.Filter,
// whose goroutine would otherwise wait for ever to deliver one.
func drainOnStop(lw toolscache.ListerWatcher) {
	funcs, ok := lw.(*toolscache.ListWatch)
	if !ok || funcs.WatchFuncWithContext == nil {
		return
	}
	begin := funcs.WatchFuncWithContext
	funcs.WatchFuncWithContext = func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
		w, err := begin(ctx, opts)
		if err != nil {
			return nil, err
		}
		return drainedWatch{w}, nil
	}
}

type drainedWatch struct{ watch.Interface }

func (w drainedWatch) Stop() {
	w.Interface.Stop()
	go func() {
		for range w.ResultChan() {
			continue
		}
	}()
}
