package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"path"
	"reflect"
	"runtime"
	"runtime/debug"
	"time"

	"steadyenv/wire"
)

const apiErrors = "k8s.io/apimachinery/pkg/api/errors"

type queue struct {
	id    int
	items map[any]*item
}

type item struct {
	wire.Item
	add, forget func()
}

// work is a worker's time with one item.
type work struct {
	item       *item
	controller string
	record     uint64
	err        error
	delays     []wire.Delay
}

// itemOf needs the lock. The layers of client-go's queue embed each other, so a queue is known by the innermost.
func (a *agent) itemOf(layer, key any) *item {
	for v := reflect.Indirect(reflect.ValueOf(layer)); v.Kind() == reflect.Struct && v.NumField() > 0 && v.Type().Field(0).Anonymous; v = reflect.Indirect(v) {
		if v = v.Field(0); v.Kind() == reflect.Interface && v.CanInterface() {
			layer, v = v.Interface(), v.Elem()
		}
	}
	if a.queues[layer] == nil {
		a.queues[layer] = &queue{len(a.queues), map[any]*item{}}
	}
	q := a.queues[layer]
	if q.items[key] == nil {
		q.items[key] = &item{Item: wire.Item{Queue: q.id, ID: len(a.items), Key: fmt.Sprint(key)}}
		a.items = append(a.items, q.items[key])
	}
	return q.items[key]
}

// reconcileOf needs the lock. A goroutine that a worker has started is part of its reconcile, unless it is known to be older.
func (a *agent) reconcileOf(goroutine, parent uint64) uint64 {
	record := cmp.Or(a.workers[goroutine], a.workers[parent], &work{}).record
	if first, seen := a.firstSeen[goroutine]; seen && first != record && a.workers[goroutine] == nil {
		return 0
	}
	return record
}

func (a *agent) WorksFor(controller string) {
	id, _ := runtime.SteadyCaller()
	a.change(func() { a.controllers[id] = controller })
}

func (a *agent) Took(queue, key any, merges bool) {
	id, _ := runtime.SteadyCaller()
	w := &work{controller: path.Base(callers().function)}
	a.change(func() {
		w.item, w.controller = a.itemOf(queue, key), "controller "+cmp.Or(a.controllers[id], w.controller)
		a.workers[id], a.active[w.item] = w, w
	})
	record := a.ask(wire.Question{Item: w.item.Item, Began: &wire.Began{Controller: w.controller, Merges: merges}}).Record
	a.change(func() { w.record = record })
}

func (a *agent) Failed(err error) {
	id, _ := runtime.SteadyCaller()
	var w *work
	a.change(func() {
		if w = a.workers[id]; w != nil {
			w.err = err
		}
	})
	if _, isRefusal := reasonOf(err); w == nil && err != nil && !isRefusal && !errors.As(err, new(net.Error)) {
		a.ask(wire.Question{Failure: cmp.Or(fmt.Sprint(err), noText)})
	}
}

const noText = "an error without a text"

// reasonOf returns the reason of the API server's refusal that an error wraps.
func reasonOf(err error) (reason string, isRefusal bool) {
	for ; err != nil; err = errors.Unwrap(err) {
		if v := reflect.Indirect(reflect.ValueOf(err)); v.IsValid() && v.Type().PkgPath() == apiErrors && v.Type().Name() == "StatusError" {
			reason, isRefusal = v.FieldByName("ErrStatus").FieldByName("Reason").String(), true
		}
	}
	return reason, isRefusal
}

func (a *agent) Done(queue, key any) {
	var w *work
	a.change(func() {
		it := a.itemOf(queue, key)
		w = a.active[it]
		delete(a.active, it)
		maps.DeleteFunc(a.workers, func(_ uint64, other *work) bool { return other == w })
	})
	if w == nil {
		return
	}
	ended := &wire.Ended{}
	if w.err != nil {
		ended.Error = cmp.Or(fmt.Sprint(w.err), noText)
		ended.Reason, _ = reasonOf(w.err)
	}
	a.ask(wire.Question{Item: w.item.Item, Ended: ended, Delays: w.delays})
}

// Delay keeps what a worker asks for its own item until the worker is done, since that is part of its result.
func (a *agent) Delay(queue, key any, after time.Duration, add, forget func()) {
	id, _ := runtime.SteadyCaller()
	q := wire.Question{Delays: []wire.Delay{{After: after, Retry: forget != nil}}}
	a.change(func() {
		it := a.itemOf(queue, key)
		q.Item, it.add = it.Item, add
		if forget != nil {
			it.forget = forget
		}
		if w := a.workers[id]; w != nil && w.item == it {
			w.delays, q.Delays = append(w.delays, q.Delays...), nil
		}
	})
	if q.Delays != nil {
		a.ask(q)
	}
}

func (a *agent) Panicked(value any) {
	id, _ := runtime.SteadyCaller()
	q := wire.Question{Panic: &wire.Panic{Value: fmt.Sprint(value), Location: callers().panicked, Stack: string(debug.Stack())}}
	a.change(func() { q.Item = cmp.Or(a.workers[id], &work{item: &item{}}).item.Item })
	a.ask(q)
}
