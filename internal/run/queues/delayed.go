package queues

import (
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"

	"github.com/steadyenv/steadyenv/internal/base/testclock"
)

// Kind says why a key is delayed.
type Kind int

const (
	// Timer is a RequeueAfter, or a long delay that an event handler has asked for.
	Timer Kind = iota
	// GoingOn is a RequeueAfter of at most [TinyDelay].
	GoingOn
	// Batched is a delay of at most [ShortDelay] that an event handler has asked for.
	Batched
	// Requeued is the back-off of a key whose reconcile has no error, or none that we can see.
	Requeued
	// Failing is the back-off after an error.
	Failing
)

// Delayed is a key that is waiting for a retry or a timer.
type Delayed struct {
	Tracker *Tracker
	Key     any
	Kind    Kind
	// Err is the error of a key that is Failing, and Streak is equal for the failures that come in a row.
	Err    error
	Streak history.Seq
	// Due and Delay are set for a timer.
	Due   testclock.Instant
	Delay time.Duration
}

// Delayed returns all keys that are waiting.
func (t *Tracker) Delayed() (delayed []Delayed) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.working {
		return nil
	}
	for key, r := range t.retries {
		d := Delayed{Tracker: t, Key: key, Kind: Requeued}
		if r.err != nil {
			d.Kind, d.Err, d.Streak = Failing, r.err, t.failing[key]
		}
		delayed = append(delayed, d)
	}
	for key, timer := range t.timers {
		d := Delayed{Tracker: t, Key: key, Kind: Timer, Due: timer.due, Delay: timer.delay}
		if t.batched.Has(key) {
			d.Kind = Batched
		} else if timer.delay <= TinyDelay {
			d.Kind = GoingOn
		}
		delayed = append(delayed, d)
	}
	return delayed
}

// IsRetry tells a key that waits out a back-off from one that has a timer.
func (d Delayed) IsRetry() bool { return d.Kind == Requeued || d.Kind == Failing }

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
	case d.IsRetry() && retrying:
		delete(t.retries, d.Key)
		t.makeDue(d.Key, r.priority)
	case !d.IsRetry() && set:
		t.spendTimer(d.Key)
		t.tap.Mark(history.TimerFired, fmt.Sprintf("%s for %v, set for %s", t.controller, d.Key, timer.delay))
		t.makeDue(d.Key, timer.priority)
	default:
		return
	}
	if !t.queue.merges() {
		t.fired.Insert(d.Key)
	}
}

// RestartBackoff has a key that still awaits its retry tried again within a second. Each
// retry that was made due early has doubled its back-off, which would otherwise be many minutes.
func (d Delayed) RestartBackoff() {
	t := d.Tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if r, retrying := t.retries[d.Key]; retrying {
		t.queue.forget(d.Key)
		t.queue.add(d.Key, time.Second, r.priority)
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
