package settle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// member is a component and what can be seen of it.
type member struct {
	running.Observation
	Inside
	component running.Component
	cluster   *running.Cluster
}

func (m member) String() string { return m.Tap.Actor().Name }

// view has the components of the clusters as they were at one moment.
type view []member

func (s *session) view() (v view) {
	for _, c := range s.clusters {
		for _, component := range c.List(s.roles...) {
			m := member{Observation: component.Observe(), component: component, cluster: c}
			if observer, ok := component.(Observer); ok {
				m.Inside = observer.Inspect()
			}
			for _, q := range m.Queues {
				if s.holds != nil && s.holds[q] == nil {
					s.holds[q] = q.ParkTimers()
				}
			}
			if s.only == nil || s.only == m.Tap {
				v = append(v, m)
			}
		}
	}
	return v
}

// queues returns the trackers of all controllers.
func (v view) queues() (all []*queues.Tracker) {
	for _, m := range v {
		all = append(all, m.Queues...)
	}
	return all
}

// delayed returns the keys that wait for a retry or a timer. With kinds, it returns only those of one of them.
func (v view) delayed(kinds ...queues.Kind) (keys []queues.Delayed) {
	for _, q := range v.queues() {
		keys = append(keys, q.Delayed()...)
	}
	return slices.DeleteFunc(keys, func(d queues.Delayed) bool { return len(kinds) > 0 && !slices.Contains(kinds, d.Kind) })
}

// reconciling names a key that is being reconciled, or returns "".
func (v view) reconciling() (key string) {
	for _, q := range v.queues() {
		key = cmp.Or(key, q.Reconciling())
	}
	return key
}

// timerKinds are those of the keys that wait for a time, and not for a retry.
var timerKinds = []queues.Kind{queues.Timer, queues.GoingOn, queues.Batched}

func (v view) changes() (channels []<-chan struct{}) {
	for _, m := range v {
		channels = append(channels, m.Tap.Activity().Next())
	}
	return channels
}

func (v view) activity() (total uint64) {
	for _, m := range v {
		count, _ := m.Tap.Activity().Read()
		total += count
	}
	return total
}

func (v view) lastActive(notBefore time.Time) time.Time {
	for _, m := range v {
		if _, last := m.Tap.Activity().Read(); last.After(notBefore) {
			notBefore = last
		}
	}
	return notBefore
}

// reason is what a look has found.
type reason struct {
	busy string // empty if nothing can move by itself
	// again is when another look is due, if that is known.
	again time.Duration
	// isSilence is set if no work has been seen, and only a time of silence has yet to pass.
	isSilence bool
	// held describes events that a fault keeps back, and cutOff a request that one has swallowed.
	held, cutOff string
	// unseenQueues is set if the operators have work queues that we cannot see into.
	unseenQueues bool
	// pauses are the waits of binaries that are work.
	pauses []pause
	// activity is the count of activity throughout a look that has found all idle.
	activity uint64
}

func (r reason) idle() bool { return r.busy == "" }

func (r reason) heldError() error {
	if r.held == "" {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrHeld, r.held)
}

// look tries the cheap checks first, since most looks end at one of those.
func (s *session) look(ctx context.Context, v view) (reason, error) {
	return s.lookWith(ctx, v, s.checkRequests, s.checkQueues, s.checkPrograms, s.checkWatches, s.checkAgents, s.checkBacklogs, s.checkGoroutines,
		// Again, for what a goroutine has done meanwhile that nothing counts: a write
		// through a client that we do not see, an addition to a queue that we do not wrap,
		// or an event that a door has only now passed on to its program.
		s.checkWatches, s.checkQueues, s.checkPrograms, s.checkRetries)
}

// check looks at one of the places that can hold work.
type check func(context.Context, view, *reason) error

func (s *session) lookWith(ctx context.Context, v view, checks ...check) (why reason, err error) {
	if len(v) == 0 {
		return why, nil
	}
	why.activity = v.activity()
	// What changed between the view and the count is in a second view.
	v = s.view()
	for _, check := range checks {
		if err := check(ctx, v, &why); err != nil || !why.idle() {
			return why, err
		}
	}
	if v.activity() != why.activity {
		why.busy = "the operators keep working"
	}
	return why, nil
}

func (s *session) checkRequests(_ context.Context, v view, why *reason) error {
	for _, m := range v {
		for _, x := range m.Tap.Unanswered() {
			switch fault := x.Obstacle(); {
			case x.Election || x.Upgrade:
			case fault != nil && (x.Verb == "list" || x.Verb == "watch"):
				why.held = fmt.Sprintf("%s cannot %s because of %s", m, x, fault)
			default:
				why.busy = fmt.Sprintf("%s is waiting for the answer to %s", m, x)
				if fault != nil && fault.IsTotal() {
					why.cutOff = fault.String() + " is in force"
				}
			}
		}
	}
	return nil
}

// A look into a binary stops it, and asks etcd. A sparing wait leaves that look out while a reconcile has been active within this time.
const lively = 20 * time.Millisecond

func (s *session) checkQueues(_ context.Context, v view, why *reason) error {
	waiters := s.clockWaiters()
	for _, m := range v {
		switch {
		case m.Unready != nil:
			why.busy = m.Unready.Error()
		case len(m.Declared) > len(waiters):
			why.busy = fmt.Sprintf("%s has said that it is busy with %q", m, m.Declared[0])
		}
		for _, q := range m.Queues {
			// Only a reconcile's goroutine tells whether it is waiting for the clock, so checkGoroutines or checkAgents judges that.
			if busy := q.Busy(); m.Agent == nil && (len(waiters) == 0 || q.Reconciling() == "") {
				why.busy = cmp.Or(why.busy, busy)
			} else if _, active := m.Tap.Activity().Read(); s.Sparing && q.Reconciling() != "" && time.Since(active) < lively {
				why.busy, why.again = q.Reconciling(), lively/3
			}
		}
		if !why.idle() {
			return nil
		}
	}
	return nil
}
