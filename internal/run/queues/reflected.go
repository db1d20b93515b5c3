package queues

import (
	"reflect"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/upstream"
)

// reflected is a queue of an unknown key type.
type reflected struct{ queue reflect.Value }

func (r reflected) add(key any, after time.Duration, _ *int) {
	r.call("AddAfter", reflect.ValueOf(key), reflect.ValueOf(after))
}

func (r reflected) forget(key any) { r.call("Forget", reflect.ValueOf(key)) }

func (r reflected) call(method string, args ...reflect.Value) []reflect.Value {
	return r.queue.MethodByName(method).Call(args)
}

func (r reflected) merges() bool { return r.queue.MethodByName("GetWithPriority").IsValid() }

// unseen returns the work that the tracker is not told of: how many keys are due, and when others will be.
// It finds the delayed keys only in controller-runtime's priority queue.
func (r reflected) unseen() (due int, delayed map[any]time.Time) {
	queue := r.queue.Interface().(interface {
		Len() int
		ShuttingDown() bool
	})
	if queue.ShuttingDown() {
		return 0, nil
	}
	due = queue.Len()
	lock, items := upstream.QueueLock.Of(r.queue.Interface()), upstream.QueueItems.Of(r.queue.Interface())
	if lock == nil || items.Kind() != reflect.Map {
		return due, nil
	}
	lock.Lock()
	defer lock.Unlock()
	delayed = map[any]time.Time{}
	for key, item := range items.Seq2() {
		if at := upstream.ItemReadyAt.Of(item.Interface()); at != nil && *at != nil {
			delayed[key.Interface()] = **at
		}
	}
	return due, delayed
}

// moves returns a count that grows whenever a key enters a priority queue or comes due in it. It is 0 for other queues.
func (r reflected) moves() uint64 {
	lock, count := upstream.QueueLock.Of(r.queue.Interface()), upstream.QueueMoves.Of(r.queue.Interface())
	if lock == nil || count == nil {
		return 0
	}
	lock.Lock()
	defer lock.Unlock()
	return *count
}

// Follows reports whether a queue is the one that the tracker follows by reflection.
func (t *Tracker) Follows(queue any) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	r, ok := t.queue.(reflected)
	return ok && r.queue.Equal(reflect.ValueOf(queue))
}

// FollowForeign follows the queue of a controller that the manager was not given.
func (t *Tracker) FollowForeign(queue any) {
	t.change(func() { t.queue, t.foreign, t.working = reflected{reflect.ValueOf(queue)}, true, true })
}

// SeesDelays reports whether the controller has a queue, and the tracker knows of each key that waits in it.
func (t *Tracker) SeesDelays() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	r, ok := t.queue.(reflected)
	return t.queue != nil && (!ok || upstream.QueueItems.Of(r.queue.Interface()).IsValid())
}

// mirror replaces the record of a foreign queue's delayed keys. It needs the lock.
func (t *Tracker) mirror(queue reflected, delayed map[any]time.Time) {
	// A key that a worker has taken is in the queue no more. So the reconciles that
	// begin or end during a look show only in the queue's count, which is read after its keys.
	if moves := queue.moves(); moves != t.moves {
		t.moves = moves
		t.tap.Activity().Add()
	}
	earlier := t.timers
	t.timers, t.retries = map[any]timer{}, map[any]retry{}
	for key, at := range delayed {
		switch left := time.Until(at); {
		case queue.call("NumRequeues", reflect.ValueOf(key))[0].Int() > 0:
			t.retries[key] = retry{}
		case earlier[key].inQueue.Equal(at):
			t.timers[key] = earlier[key] // the queue knows nothing of the time that has been skipped since
		default:
			t.timers[key] = timer{due: t.clock.In(left), delay: left, inQueue: at}
		}
	}
}
