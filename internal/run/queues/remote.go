package queues

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Remote follows a queue in a binary with the agent. That queue hands over each delay, so the timers run here.
type Remote struct {
	*Tracker
	// addThere and forgetThere act on the binary's queue. They are called under the tracker's lock, and must not block.
	addThere, forgetThere func(key any)

	// These are guarded by the tracker's lock.
	alarms  map[alarm]*time.Timer
	merging bool
}

// heldRetry is the shortest back-off during a hold. Settle makes each retry due itself and counts it.
// With shorter back-offs, one failing key could always come due while another is reconciled, and Settle would count no retry.
const heldRetry = 2 * time.Second

// alarm names the real timer of a key's retry, or that of its other delay.
type alarm struct {
	key   any
	retry bool
}

// FollowRemote has the tracker follow a queue to which add adds a key, and in which forget ends a key's back-off.
func (t *Tracker) FollowRemote(add, forget func(key any)) *Remote {
	r := &Remote{Tracker: t, addThere: add, forgetThere: forget, alarms: map[alarm]*time.Timer{}}
	t.change(func() { t.queue, t.working = r, true })
	return r
}

// Began records that a worker has taken a key, and returns that record. merges is set if the key thereby loses its timer.
func (r *Remote) Began(key any, controller string, merges bool) history.Seq {
	r.change(func() {
		r.controller, r.merging = controller, merges
		r.began(key)
	})
	return r.Reconciles(key, "")
}

// Ended records a reconcile's result, which its error and the delays that the worker has asked for make up.
func (r *Remote) Ended(key any, err error, delays []priorityqueue.AddOpts) {
	var result reconcile.Result
	retried := false
	for _, delay := range delays {
		if retried = retried || delay.RateLimited; !delay.RateLimited {
			result.RequeueAfter = delay.After
		}
	}
	result.Requeue = retried && err == nil //nolint:staticcheck // operators still use it
	if err != nil && !retried {
		err = terminal{err}
	}
	r.Returned(key, result, err)
	r.Delay(key, delays)
	r.change(func() { delete(r.active, key) })
}

// terminal is an error after which a key is not tried again.
type terminal struct{ error }

func (t terminal) Unwrap() error { return reconcile.TerminalError(t.error) }

// Delay has a key added later. For a retry, After is its back-off.
func (r *Remote) Delay(key any, delays []priorityqueue.AddOpts) {
	r.change(func() {
		for _, delay := range delays {
			_, retrying := r.retries[key]
			r.added(key, delay, 0)
			if !delay.RateLimited {
				r.add(key, delay.After, nil)
			} else if !retrying && r.holds > 0 {
				r.setAlarm(alarm{key, true}, max(delay.After, heldRetry))
			} else if !retrying {
				r.setAlarm(alarm{key, true}, delay.After)
			}
		}
	})
}

// Close stops the timers, once the process has ended.
func (r *Remote) Close() {
	r.change(func() {
		for _, real := range r.alarms {
			real.Stop()
		}
	})
}

// The remaining methods need the lock.

func (r *Remote) setAlarm(a alarm, after time.Duration) {
	if earlier := r.alarms[a]; earlier != nil {
		earlier.Stop()
	}
	var real *time.Timer
	real = time.AfterFunc(after, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.alarms[a] == real {
			delete(r.alarms, a)
			r.ring(a)
		}
	})
	r.alarms[a] = real
}

func (r *Remote) ring(a alarm) {
	_, retrying := r.retries[a.key]
	_, timed := r.timers[a.key]
	switch {
	case a.retry && retrying:
		delete(r.retries, a.key)
	case a.retry || !timed:
		return
	case r.holds > 0 && !r.batched.Has(a.key):
		r.parked.Insert(a.key)
		return
	default:
		r.spendTimer(a.key)
	}
	r.makeDue(a.key, nil)
}

func (r *Remote) add(key any, after time.Duration, _ *int) {
	if after == 0 {
		r.addThere(key)
	} else if timer, set := r.timers[key]; set {
		r.setAlarm(alarm{key, false}, r.clock.Until(timer.due))
	}
}

// forget also has the retry come within a second, as [Delayed.RestartBackoff] promises.
func (r *Remote) forget(key any) {
	r.forgetThere(key)
	r.setAlarm(alarm{key, true}, time.Second)
}

func (r *Remote) merges() bool { return r.merging }
