// Package queues keeps track of what a controller has to do: the keys that
// are queued, being reconciled, awaiting a retry, or waiting for a timer.
//
// The controller's own queue still does all the queueing, with its own order
// and priorities. A tracker keeps a shadow of it, and makes a key due early by adding it again.
package queues

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/testclock"
)

// ShortDelay is the longest delay that counts as batching of events, when an event handler asks for it.
const ShortDelay = 5 * time.Second

// TinyDelay is the longest RequeueAfter that means "go on", and not "wait".
const TinyDelay = 10 * time.Millisecond

// Tracker follows one controller. It is safe for concurrent use.
type Tracker struct {
	// Name names the controller and its operator, for messages.
	Name string
	// Lead, which can be replaced before the first reconcile, gives the Lead of each recorded result.
	Lead       func() time.Duration
	controller string
	clock      *testclock.Clock
	tap        *tap.Tap

	mu      sync.Mutex
	queue   backend // nil until the controller has made it
	working bool    // the controller's workers have been started
	holds   int
	queued  sets.Set[any]
	active  map[any]*outcome
	retries map[any]retry
	timers  map[any]timer
	batched sets.Set[any] // the timers that count as work
	parked  sets.Set[any] // the timers that came due during a hold
	// fired has the keys whose timer in a plain queue is still to come, though we have made them due already.
	fired sets.Set[any]
	// failing has, for each key whose last reconcile has failed, the first result of that run of failures.
	failing map[any]history.Seq
	// foreign is set for a queue whose controller we cannot reach. All that we know of it is what the queue shows.
	foreign bool
	// moves is a foreign queue's own count of its changes, when we last looked.
	moves uint64
	// triggers has the records that have asked for each key since its last reconcile began.
	triggers map[any][]history.Seq
}

// backend is a controller's queue, whatever the type of its keys.
type backend interface {
	add(key any, after time.Duration, priority *int)
	// merges reports whether a key that becomes due loses its timer, as in a priority queue.
	merges() bool
	// forget ends a key's back-off.
	forget(key any)
}

// outcome is a reconcile in progress, and what it has returned.
type outcome struct {
	triggers []history.Seq
	// reconcile and result are its records, once they have been made.
	reconcile, result history.Seq
	requeueAfter      time.Duration
	err               error
}

type retry struct {
	err      error // nil if the reconciler or a handler asked for it without one
	priority *int
}

type timer struct {
	due      testclock.Instant
	delay    time.Duration
	inQueue  time.Time // when a foreign queue will make it due
	priority *int
	result   history.Seq // of the reconcile that has asked for it, or 0
}

// NewTracker returns a tracker that counts each change in the tap's activity, and records each reconcile.
func NewTracker(controller, operator string, clock *testclock.Clock, t *tap.Tap) *Tracker {
	return &Tracker{
		Name: controller + " of " + operator, controller: controller, clock: clock, tap: t, triggers: map[any][]history.Seq{}, failing: map[any]history.Seq{},
		Lead: func() time.Duration { return 0 }, active: map[any]*outcome{}, retries: map[any]retry{}, timers: map[any]timer{},
		queued: sets.Set[any]{}, batched: sets.Set[any]{}, parked: sets.Set[any]{}, fired: sets.Set[any]{},
	}
}

func (t *Tracker) change(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
	t.tap.Activity().Add()
}

// Working is called when the controller's workers start. Until then its queue
// may fill, as that of a replica that does not lead, and none of that is work.
func (t *Tracker) Working() { t.change(func() { t.working = true }) }

// Reconciles records that the reconciler is called for a key, and returns that record.
func (t *Tracker) Reconciles(key any, id types.UID) history.Seq {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := cmp.Or(t.active[key], &outcome{})
	o.reconcile = t.tap.Record(history.Record{Reconcile: &history.Reconcile{Controller: t.controller, Key: fmt.Sprint(key), ID: string(id), Triggers: o.triggers}}).Seq
	return o.reconcile
}

// Returned records the result of a key's reconcile, which tells the controller's
// next addition of it from those of event handlers.
func (t *Tracker) Returned(key any, result reconcile.Result, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.active[key]
	if o == nil {
		return
	}
	record := &history.Result{Reconcile: o.reconcile, Requeue: result.Requeue, RequeueAfter: result.RequeueAfter} //nolint:staticcheck // operators still use it
	record.Lead = t.Lead()
	if err != nil {
		record.Error, record.Terminal = err.Error(), errors.Is(err, reconcile.TerminalError(nil))
	}
	o.requeueAfter, o.err, o.result = result.RequeueAfter, err, t.tap.Record(history.Record{Result: record}).Seq
	if err == nil {
		delete(t.failing, key)
	} else if t.failing[key] == 0 {
		t.failing[key] = o.result
	}
}

// maxTriggers bounds the triggers that are kept for one reconcile. The latest are kept.
const maxTriggers = 100

// The caller of each method from here up to Reconciling must hold the lock.

// added notes an addition to the queue. event is the record of the informer's event that has led to it, or 0.
func (t *Tracker) added(key any, opts priorityqueue.AddOpts, event history.Seq) {
	returned := cmp.Or(t.active[key], &outcome{})
	trigger := cmp.Or(event, returned.result)
	if trigger == 0 {
		trigger = t.tap.Record(history.Record{Event: &history.Event{Controller: t.controller, Type: history.Generic, Outcome: history.Enqueued}}).Seq
	}
	var result history.Seq
	if trigger == returned.result && opts.After > 0 && !opts.RateLimited {
		result = trigger // the result becomes a trigger only if its timer fires
	} else {
		t.triggeredBy(key, trigger)
	}
	switch {
	case opts.RateLimited:
		t.retries[key] = retry{returned.err, opts.Priority}
	case opts.After <= 0:
		t.queued.Insert(key)
	default:
		if opts.After != returned.requeueAfter && opts.After <= ShortDelay {
			t.batched.Insert(key)
		}
		due := t.clock.In(opts.After)
		if earlier, set := t.timers[key]; !set || due < earlier.due {
			t.timers[key] = timer{due: due, delay: opts.After, priority: opts.Priority, result: result}
		}
	}
}

func (t *Tracker) triggeredBy(key any, trigger history.Seq) {
	t.triggers[key] = append(t.triggers[key][max(0, len(t.triggers[key])+1-maxTriggers):], trigger)
}

func (t *Tracker) began(key any) {
	if timer, set := t.timers[key]; set && t.clock.Until(timer.due) <= 0 {
		t.spendTimer(key)
	} else if set && t.queue.merges() {
		t.dropTimer(key)
	}
	t.queued.Delete(key)
	delete(t.retries, key)
	t.active[key] = &outcome{triggers: t.triggers[key]}
	delete(t.triggers, key)
}

// spendTimer drops a timer that has fired.
func (t *Tracker) spendTimer(key any) {
	if result := t.timers[key].result; result != 0 {
		t.triggeredBy(key, result)
	}
	t.dropTimer(key)
}

func (t *Tracker) dropTimer(key any) {
	delete(t.timers, key)
	t.batched.Delete(key)
	t.parked.Delete(key)
}

// admits reports whether a key that the queue has handed out is to be reconciled now.
func (t *Tracker) admits(key any) bool {
	if _, retrying := t.retries[key]; retrying || t.queued.Has(key) {
		return true
	}
	timer, set := t.timers[key]
	left := t.clock.Until(timer.due)
	switch {
	case set && left <= 0 && t.holds > 0 && !t.batched.Has(key):
		t.parked.Insert(key)
		return false
	case t.fired.Has(key) && (!set || left > 0):
		t.fired.Delete(key)
		if set {
			t.queue.add(key, left, timer.priority) // the queue keeps only a key's earliest timer
		}
		return false
	}
	return true
}

func (t *Tracker) makeDue(key any, priority *int) {
	if !t.foreign {
		t.queued.Insert(key)
	}
	t.queue.add(key, 0, priority)
	t.tap.Activity().Add()
}

func (t *Tracker) reconciling() string {
	for key := range t.active {
		return fmt.Sprintf("%s is reconciling %v", t.Name, key)
	}
	return ""
}

// Reconciling names a key that is being reconciled, or returns "".
func (t *Tracker) Reconciling() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.reconciling()
}

// Queued counts the keys that are known to be due.
func (t *Tracker) Queued() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.queued)
}

// Busy says what the controller is doing or about to do, or returns "".
func (t *Tracker) Busy() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.working || t.queue == nil {
		return ""
	}
	if len(t.active) > 0 {
		return t.reconciling()
	}
	for key := range t.queued {
		return fmt.Sprintf("%s has %d keys queued, such as %v", t.Name, len(t.queued), key)
	}
	queue, isReflected := t.queue.(reflected)
	if !isReflected {
		return "" // any other queue tells the tracker of each key
	}
	due, delayed := queue.unseen()
	if due > 0 {
		return fmt.Sprintf("%s has %d keys queued", t.Name, due)
	}
	if t.foreign {
		t.mirror(queue, delayed)
		return ""
	}
	const slack = 100 * time.Millisecond // between our record of a timer and the queue's
	for key, at := range delayed {
		left := time.Until(at)
		_, retrying := t.retries[key]
		if timer, set := t.timers[key]; !retrying && (!set || left+slack < t.clock.Until(timer.due)) {
			t.added(key, priorityqueue.AddOpts{After: max(left, 1)}, 0)
		}
	}
	return ""
}

// ParkTimers keeps timers that are not work from firing by themselves, until release is called. A controller
// that polls every few milliseconds is then seen at rest. Each release lets the timers that have
// come due fire, so that holds which overlap do not keep them back for good.
func (t *Tracker) ParkTimers() (release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holds++
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.holds--
		for key := range t.parked {
			priority := t.timers[key].priority
			t.spendTimer(key)
			t.makeDue(key, priority)
		}
	}
}
