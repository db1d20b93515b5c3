package settle

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/testclock"

	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// maxTinySteps bounds how often one key with a tiny delay is fired, so that a long FastForward ends.
const maxTinySteps = 10000

// FastForward moves the clusters' clocks on by d. It fires the timers that come
// due in their order, and settles before the first and after each.
//
// Reconciles take real time, which must not bring more timers due than d does. So
// the timers are ordered on a line of their own, on which a reconcile takes no time.
func FastForward(ctx context.Context, clusters []*running.Cluster, d time.Duration, opts Options) error {
	s := newSession(clusters, opts)
	s.skipping = true
	defer s.close()
	if err := s.view().refuseToSkipNothing(); err != nil {
		return err
	}
	defer func() {
		for q := range s.holds {
			q.ClockMoved()
		}
	}()
	line := timeLine{shortest: d / maxTinySteps}
	for interim := false; ; {
		if err := s.settleFor(ctx, interim); err != nil {
			return fmt.Errorf("after %s: %w", line.now.Round(time.Millisecond), err)
		}
		next, at := line.next(s.timers())
		switch {
		case next != nil && at <= d:
			if next.coarse && next.delay < line.shortest {
				next.left = max(next.left, at-line.now)
			}
			s.skip(max(next.left, 0))
			line.now, interim = at, true
			next.fire()
		case interim:
			interim = false
		default:
			s.skip(d - line.now)
			if len(s.view().agents()) > 0 { // its libraries' timers come due with the clock
				return s.settle(ctx)
			}
			return nil
		}
	}
}

func (s *session) skip(d time.Duration) {
	for _, c := range s.clusters {
		c.Skip(d)
	}
}

// timer is one of a queue, of a clock or in a binary.
type timer struct {
	id          timerID
	left, delay time.Duration
	fire        func()
	// coarse is set for one that may come due late, so that a fast ticker costs no more than maxTinySteps.
	coarse bool
}

// timerID changes when a timer is set again.
type timerID struct {
	key delayedKey
	due testclock.Instant
}

func (s *session) timers() (timers []timer) {
	for _, d := range s.view().delayed(timerKinds...) {
		timers = append(timers, timer{timerID{keyOf(d), d.Due}, d.Left(), d.Delay, d.Fire, false})
	}
	for _, c := range s.clusters {
		for _, t := range c.Clock().Pending() {
			timers = append(timers, timer{timerID{delayedKey{key: t.ID}, t.Due}, c.Clock().Until(t.Due), t.Period, t.Fire, false})
		}
	}
	return append(timers, s.view().agentTimers()...)
}

// timeLine places timers by the time since a FastForward began.
type timeLine struct {
	now      time.Duration
	shortest time.Duration             // what a tiny delay counts as
	places   map[timerID]time.Duration // nil before the first look
}

// next returns the earliest of the timers with its place, or nil.
func (l *timeLine) next(timers []timer) (next *timer, at time.Duration) {
	earlier := l.places
	l.places = make(map[timerID]time.Duration, len(timers))
	for i, t := range timers {
		place, known := earlier[t.id]
		switch {
		case earlier == nil:
			place = max(t.left, 0)
		case !known && (t.delay <= queues.TinyDelay || t.coarse && t.delay < l.shortest):
			place = l.now + max(t.delay, l.shortest, 1)
		case !known:
			place = l.now + min(t.delay, math.MaxInt64-l.now)
		}
		l.places[t.id] = place
		if next == nil || place < at || place == at && t.left < next.left {
			next, at = &timers[i], place
		}
	}
	return next, at
}
