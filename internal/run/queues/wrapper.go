package queues

import (
	"reflect"
	"runtime"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/upstream"

	"github.com/steadyenv/steadyenv/internal/api/history"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Queue is the queue of a controller whose requests are reconcile.Request.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// NewQueue is the type of such a controller's NewQueue field.
type NewQueue = func(string, workqueue.TypedRateLimiter[reconcile.Request]) Queue

// Wrap returns a NewQueue whose queue the tracker follows.
func (t *Tracker) Wrap(newQueue NewQueue) NewQueue {
	return func(name string, limiter workqueue.TypedRateLimiter[reconcile.Request]) Queue {
		w := &wrapper{Queue: newQueue(name, limiter), tracker: t}
		w.priorities, _ = w.Queue.(priorityqueue.PriorityQueue[reconcile.Request])
		t.change(func() { t.queue = w })
		return w
	}
}

// wrapper tells a tracker what happens in a queue. It is always a priority queue, since the controller would wrap any other.
type wrapper struct {
	Queue
	priorities priorityqueue.PriorityQueue[reconcile.Request] // nil for a plain queue
	tracker    *Tracker
	// event is set in the copy that one event handler has. It returns the record of the event being handled, or 0.
	event func() history.Seq
}

func (w *wrapper) Add(key reconcile.Request) {
	w.note(priorityqueue.AddOpts{}, key)
	w.Queue.Add(key)
}

func (w *wrapper) AddAfter(key reconcile.Request, after time.Duration) {
	w.note(priorityqueue.AddOpts{After: after}, key)
	w.Queue.AddAfter(key, after)
}

func (w *wrapper) AddRateLimited(key reconcile.Request) {
	w.note(priorityqueue.AddOpts{RateLimited: true}, key)
	w.Queue.AddRateLimited(key)
}

func (w *wrapper) AddWithOpts(opts priorityqueue.AddOpts, keys ...reconcile.Request) {
	w.note(opts, keys...)
	w.forward(opts, keys...)
}

// note tells the tracker of keys before they are added, so that no worker takes a key that the tracker does not know.
func (w *wrapper) note(opts priorityqueue.AddOpts, keys ...reconcile.Request) {
	var event history.Seq
	if w.event != nil {
		event = w.event()
	}
	w.tracker.change(func() {
		for _, key := range keys {
			w.tracker.added(key, opts, event)
		}
	})
}

func (w *wrapper) forward(opts priorityqueue.AddOpts, keys ...reconcile.Request) {
	if w.priorities != nil {
		w.priorities.AddWithOpts(opts, keys...)
		return
	}
	for _, key := range keys {
		switch {
		case opts.RateLimited:
			w.Queue.AddRateLimited(key)
		case opts.After > 0:
			w.Queue.AddAfter(key, opts.After)
		default:
			w.Queue.Add(key)
		}
	}
}

func (w *wrapper) Get() (reconcile.Request, bool) {
	key, _, shutdown := w.GetWithPriority()
	return key, shutdown
}

func (w *wrapper) GetWithPriority() (key reconcile.Request, priority int, shutdown bool) {
	for {
		if w.priorities != nil {
			key, priority, shutdown = w.priorities.GetWithPriority()
		} else {
			key, shutdown = w.Queue.Get()
		}
		if shutdown {
			forgetWorkers(w.Queue)
		}
		if shutdown || w.begin(key) {
			return key, priority, shutdown
		}
		w.Queue.Done(key)
	}
}

func (w *wrapper) begin(key any) bool {
	t := w.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.admits(key) {
		return false
	}
	t.began(key)
	t.tap.Activity().Add()
	return true
}

func (w *wrapper) Done(key reconcile.Request) {
	// Until the queue's Done, no other worker can begin on this key.
	w.tracker.change(func() { delete(w.tracker.active, key) })
	w.Queue.Done(key)
}

func (w *wrapper) add(key any, after time.Duration, priority *int) {
	w.forward(priorityqueue.AddOpts{After: after, Priority: priority}, key.(reconcile.Request))
}

func (w *wrapper) forget(key any) { w.Forget(key.(reconcile.Request)) }
func (w *wrapper) merges() bool   { return w.priorities != nil }

// ForHandler takes an event handler's queue. If a tracker follows that, it returns the
// controller's name, and a copy of the queue that asks event for the cause of each addition.
func ForHandler(queue any, event func() history.Seq) (controller string, own Queue) {
	w, followed := queue.(*wrapper)
	if !followed {
		return "", nil
	}
	return w.tracker.controller, &wrapper{w.Queue, w.priorities, w.tracker, event}
}

// forgetWorkers is for the priority queue of controller-runtime v0.23. That goes on
// counting a worker that has left at shutdown, and may offer it a key for ever, with its locks held.
func forgetWorkers(queue any) {
	lock, offers := upstream.QueueLock.Of(queue), upstream.QueueOffers.Of(queue)
	waiters := upstream.QueueWaiters.Of(queue)
	if lock == nil || waiters == nil || offers.Kind() != reflect.Chan {
		return // it is another kind of queue
	}
	for !lock.TryLock() {
		offers.TryRecv()
		runtime.Gosched()
	}
	defer lock.Unlock()
	*waiters = 0
}
