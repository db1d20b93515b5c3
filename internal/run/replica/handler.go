package replica

import (
	"context"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/steadyenv/steadyenv/internal/api/upstream"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// guardedHandler records what becomes of each event that one handler gets. An informer calls it with one event at a time.
type guardedHandler struct {
	inner    toolscache.ResourceEventHandler
	replica  *Replica
	resource string
	// controller is empty unless the handler feeds a queue that a tracker follows.
	controller string
	current    atomic.Pointer[handledEvent]
}

// handledEvent is recorded as soon as its outcome is known, which is before the reconcile that it causes.
type handledEvent struct {
	history.Event
	passed    atomic.Bool // no predicate has dropped it
	recording sync.Once
	record    history.Seq
}

func newGuardedHandler(inner toolscache.ResourceEventHandler, r *Replica, resource string) *guardedHandler {
	h := &guardedHandler{inner: inner, replica: r, resource: resource}
	queue, ctx := upstream.HandlerQueue.Of(inner), upstream.HandlerContext.Of(inner)
	if !queue.IsValid() || ctx == nil || !strings.HasPrefix(reflect.TypeOf(inner).Elem().PkgPath(), "sigs.k8s.io/controller-runtime/") {
		return h
	}
	controller, own := queues.ForHandler(queue.Interface(), func() history.Seq { return h.record(history.Enqueued) })
	if own != nil {
		queue.Set(reflect.ValueOf(own))
		h.controller, *ctx = controller, pastPredicates{*ctx, h}
	} else if !queue.IsNil() {
		r.followQueue(queue.Interface(), resource)
	}
	return h
}

// pastPredicates notices that an event has passed the predicates. Only then does
// controller-runtime derive a context for it, which asks the parent for its Done.
type pastPredicates struct {
	context.Context
	handler *guardedHandler
}

func (c pastPredicates) Done() <-chan struct{} {
	if e := c.handler.current.Load(); e != nil {
		e.passed.Store(true)
	}
	return c.Context.Done()
}

func (h *guardedHandler) OnAdd(obj any, initial bool) {
	kind := history.Created
	if initial {
		kind = history.Listed
	}
	h.handle(kind, obj, func() { h.inner.OnAdd(obj, initial) })
}

func (h *guardedHandler) OnUpdate(old, obj any) {
	kind := history.Updated
	if revisionOf(old) == revisionOf(obj) {
		kind = history.Resynced
	}
	h.handle(kind, obj, func() { h.inner.OnUpdate(old, obj) })
}

func (h *guardedHandler) OnDelete(obj any) {
	h.handle(history.Deleted, obj, func() { h.inner.OnDelete(obj) })
}

func revisionOf(obj any) history.Revision {
	if object, ok := obj.(client.Object); ok {
		return history.ParseRevision(object.GetResourceVersion())
	}
	return 0
}

func (h *guardedHandler) handle(kind history.EventType, obj any, call func()) {
	name, _ := toolscache.DeletionHandlingObjectToName(obj) // a transform may have left it none
	e := &handledEvent{Event: history.Event{
		Controller: h.controller, Type: kind, Revision: revisionOf(obj), Object: history.Object{Resource: h.resource, Namespace: name.Namespace, Name: name.Name},
	}}
	h.current.Store(e)
	defer h.current.Store(nil)
	if h.controller == "" {
		h.record(history.Delivered)
	}
	catch.Run("", call, func(p *catch.Panic) {
		p.Where = "an event handler of " + h.replica.cfg.Name
		h.replica.report(p)
	})
	if e.passed.Load() {
		h.record(history.Unmapped)
	} else {
		h.record(history.Filtered)
	}
}

// record gives the event being handled its outcome, unless it has one. It returns its record, or 0 between events.
func (h *guardedHandler) record(outcome history.EventOutcome) history.Seq {
	e := h.current.Load()
	if e == nil {
		return 0
	}
	e.recording.Do(func() {
		e.Outcome = outcome
		e.record = h.replica.cfg.Tap.Record(history.Record{Event: &e.Event}).Seq
	})
	return e.record
}
