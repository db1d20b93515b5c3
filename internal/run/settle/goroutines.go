package settle

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/run/goroutines"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// census looks at the operators' goroutines, and avoids a dump if cheap is set. progressed is the time of the last progress.
func (v view) census(cheap bool, progressed time.Time) goroutines.Census {
	var groups []*goroutines.Group
	for _, m := range v {
		groups = append(groups, m.Goroutines...)
	}
	if len(groups) == 0 {
		return goroutines.Census{}
	}
	runtime.Gosched() // the worker that woke us has yet to go to sleep
	if cheap || runtime.NumGoroutine() > goroutines.Many {
		return goroutines.Glance(groups, progressed)
	}
	return goroutines.Take(groups, progressed)
}

func (s *session) checkGoroutines(ctx context.Context, v view, why *reason) error {
	census, waiters := v.census(s.interim, s.writes.progressed), s.clockWaiters()
	why.unseenQueues = census.Queues > len(slices.DeleteFunc(v.queues(), func(q *queues.Tracker) bool { return !q.SeesDelays() }))
	if len(census.Workers) == 0 {
		return nil
	}
	s.countWrites()
	informers := s.judgeInformers(ctx, v)
	if informers.failure != nil {
		return informers.failure
	}
	hopeless := informers.hopeless
	for _, w := range census.Workers {
		switch {
		case w.Parked && slices.Contains(waiters, w.ID) && w.Activity != goroutines.Requesting:
		case w.Activity == goroutines.Syncing && (why.held != "" || informers.hopeless > 0 && informers.returning == ""):
		case w.Activity != goroutines.Reconnecting:
			why.busy = w.String()
		case why.held != "":
		case informers.returning != "":
			why.busy = informers.returning
		case hopeless > 0:
			hopeless--
		case !w.Overdue: // it is behind no tap of ours
			why.busy = w.String()
		}
	}
	return nil
}

// checkEventsInTransit finds an event that has left the watch and is in no queue yet, since a goroutine carries it.
func checkEventsInTransit(_ context.Context, v view, why *reason) error {
	for _, w := range v.census(true, time.Now()).Workers { // this uses up no goroutine's patience
		if w.Activity == goroutines.Running || w.Activity == goroutines.Handling {
			why.busy = w.String()
		}
	}
	return nil
}

// clockWaiters returns, in a FastForward, the goroutine that has set each timer of the operators' clocks.
func (s *session) clockWaiters() (waiters []goroutines.ID) {
	for _, c := range s.clusters {
		for _, timer := range c.Clock().Pending() {
			if s.skipping && timer.Waiter != 0 {
				waiters = append(waiters, goroutines.ID(timer.Waiter))
			}
		}
	}
	return waiters
}

// A queue that we cannot see into must be silent for silenceSteps times silenceStep. With client-go's
// back-off that covers five failures in a row. Its timers are as late as ours when the cores are busy,
// so the time is counted in steps.
const (
	silenceSteps = 10
	silenceStep  = 20 * time.Millisecond
)

// awaitSilence waits unless the operators have done nothing since they were last found silent, and reports whether another look is needed.
// It ends as soon as it is known that no timer can break the silence.
func awaitSilence(ctx context.Context, v view) (waited bool) {
	v = slices.DeleteFunc(slices.Clone(v), func(m member) bool { return m.Memory == nil })
	changes, counts := v.changes(), make([]uint64, len(v))
	for i, m := range v {
		counts[i], _ = m.Tap.Activity().Read()
		waited = waited || m.Memory.silentAt.Load() != counts[i]
	}
	for step := 0; waited && step < silenceSteps; step++ {
		// A ticker that is no slower than the silence may be a priority queue's timer.
		if goroutines.StaysAsleep(time.Duration(silenceSteps-step)*silenceStep, silenceSteps*silenceStep) {
			break
		}
		if broken, err := poll.PauseOrAny(ctx, silenceStep, changes); broken || err != nil {
			return true
		}
	}
	for i, m := range v {
		m.Memory.silentAt.Store(counts[i])
	}
	return waited
}

// detectStarvedCache returns an error if something waits for a cache that RBAC or a fault keeps from filling.
func (s *session) detectStarvedCache(ctx context.Context, v view, why reason) error {
	const interval = 200 * time.Millisecond
	if poll.Since(s.began) < interval || poll.Since(s.starvationSought) < interval {
		return nil
	}
	s.starvationSought = time.Now()
	informers := s.judgeInformers(ctx, v)
	if informers.failure != nil {
		return informers.failure
	}
	for _, m := range v {
		for _, w := range m.Tap.Watches() {
			if fault := w.Obstacle(); fault != nil && w.Progress().Listing {
				why.held = fmt.Sprintf("%s cannot list %s because of %s", m, w.Resource, fault)
			}
		}
	}
	cause := informers.allowedDenial
	if cause == nil && poll.Since(v.lastActive(s.began)) > time.Second {
		cause = why.heldError()
	}
	if cause != nil && slices.ContainsFunc(v.census(s.interim, s.writes.progressed).Workers, func(w goroutines.Worker) bool { return w.Activity == goroutines.Syncing }) {
		// The reconcile that waits for the cache says more than whatever the last look has happened to find.
		return fmt.Errorf("%w; %s", cause, cmp.Or(v.reconciling(), why.busy))
	}
	return nil
}
