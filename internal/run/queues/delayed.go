package queues

import (
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"

	"github.com/steadyenv/steadyenv/internal/base/testclock"
)

// Delayed is a key that is waiting for a retry or a timer.
type Delayed struct {
	Tracker *Tracker
	Key     any
	// Retry is set for a key that waits out a back-off, and Err is then the reconcile's error, if it had one.
	Retry bool
	Err   error
	// Due and Delay are set for a timer.
	Due   testclock.Instant
	Delay time.Duration
}

// Work returns the keys that await a retry, and those that a handler has delayed briefly.
func (t *Tracker) Work() (work []Delayed) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.working {
		return nil
	}
	for key, r := range t.retries {
		work = append(work, Delayed{Tracker: t, Key: key, Retry: true, Err: r.err})
	}
	for key := range t.batched {
		work = append(work, t.describeTimer(key))
	}
	return work
}

func (t *Tracker) describeTimer(key any) Delayed {
	return Delayed{Tracker: t, Key: key, Due: t.timers[key].due, Delay: t.timers[key].delay}
}

// NextTimer returns the earliest timer among the keys that skip does not reject.
func (t *Tracker) NextTimer(skip func(key any) bool) (next Delayed, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, timer := range t.timers {
		if t.working && (!ok || timer.due < next.Due) && !skip(key) {
			next, ok = t.describeTimer(key), true
		}
	}
	return next, ok
}

// Left returns how long a timer has still to run.
func (d Delayed) Left() time.Duration { return d.Tracker.clock.Until(d.Due) }

// Fire makes the key due now, unless it has become so by itself.
func (d Delayed) Fire() {
	t := d.Tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	r, retrying := t.retries[d.Key]
	timer, set := t.timers[d.Key]
	switch {
	case d.Retry && retrying:
		delete(t.retries, d.Key)
		t.makeDue(d.Key, r.priority)
	case !d.Retry && set:
		t.dropTimer(d.Key)
		t.tap.Mark(history.TimerFired, fmt.Sprintf("%s for %v, set for %s", t.controller, d.Key, timer.delay))
		t.makeDue(d.Key, timer.priority)
	default:
		return
	}
	if !t.queue.merges() {
		t.fired.Insert(d.Key)
	}
}

// ClockMoved tells the queue, whose timers run in real time, how long they have left now.
func (t *Tracker) ClockMoved() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, timer := range t.timers {
		if !t.parked.Has(key) {
			t.queue.add(key, max(t.clock.Until(timer.due), 1), timer.priority)
		}
	}
}
