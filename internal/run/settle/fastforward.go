package settle

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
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
	for _, c := range clusters {
		if err := c.Clock().CheckSkip(d); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(s.view(), func(m member) bool { return m.Memory != nil }) {
		return errors.New("no operator runs in this process or has the agent, so there is no timer to fire and no clock to move; " +
			"start yours with StartOperator or as a Command's Package first, or give a reconciler that the test calls itself a fake clock")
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

// Requeue settles, makes every RequeueAfter due at once without moving the clock, and
// settles again. It goes on for as long as there are any and again returns true.
// Only the clock fires the timers that a binary has outside its queues, so each round moves it to the earliest of those.
func Requeue(ctx context.Context, clusters []*running.Cluster, opts Options, again func() bool) error {
	s := newSession(clusters, opts)
	defer s.close()
	for {
		if err := s.settle(ctx); err != nil {
			return err
		}
		due := s.view().delayed(timerKinds...)
		own, left := new(timeLine).next(s.view().agentTimers())
		if len(due) == 0 && own == nil || !again() {
			return nil
		}
		if own != nil && clusters[0].Clock().CheckSkip(left) == nil {
			s.skip(left)
			own.fire()
		}
		for _, d := range due {
			d.Fire()
		}
	}
}

// Outlook says when settled operators will next wake by a timer of their own.
type Outlook struct {
	// Seen is false if an operator's timers are hidden, as those of a binary without the agent are.
	Seen bool
	// MovesNow is set if a FastForward moves time.Now for every operator, as it does for a binary with the agent.
	MovesNow bool
	// Wakes is set if a timer is pending, and In is the time until the earliest. A retry's back-off does not count.
	Wakes bool
	In    time.Duration
	// Sleeps is set if the earliest is a timer in a binary's own code, and not a delayed key.
	Sleeps bool
	// All has the time until each pending timer.
	All []time.Duration
	// Resyncs has the periods of the informers in this process, which no FastForward fires.
	Resyncs []time.Duration
}

// NextWake returns the outlook of the clusters' operators. A [FastForward] by its In fires that timer.
func NextWake(_ context.Context, clusters []*running.Cluster) (Outlook, error) {
	s := newOnlooker(clusters, history.Operator)
	outlook := Outlook{Seen: true, MovesNow: true}
	for _, m := range s.view() {
		outlook.Seen, outlook.MovesNow = outlook.Seen && m.Memory != nil, outlook.MovesNow && m.Memory != nil && m.Outside != nil
		outlook.Resyncs = append(outlook.Resyncs, m.Resyncs...)
	}
	if next, at := new(timeLine).next(s.timers()); next != nil {
		outlook.Wakes, outlook.In, outlook.Sleeps = true, at, next.coarse
	}
	for _, t := range s.timers() {
		outlook.All = append(outlook.All, t.left)
	}
	return outlook, nil
}
