package settle

import (
	"context"
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

const (
	// attachedQuiet stands in for what the controllers of an attached cluster may be about to do.
	attachedQuiet = 100 * time.Millisecond
	// firstWatchWithin is how long a new process gets to open its first watch.
	firstWatchWithin = 2 * time.Second
	// informerStart covers the silence between a new watch and its first
	// reconcile, in which client-go sleeps several times for 100 ms.
	informerStart = 500 * time.Millisecond
	// watchAgainWithin is how long a process gets to renew a watch that it may have meant to end.
	// It covers the first two back-offs of client-go, kube-rs and fabric8.
	watchAgainWithin = 5 * time.Second
)

// checkPrograms waits for other processes to be silent, since they show only their traffic and their threads.
func (s *session) checkPrograms(ctx context.Context, v view, why *reason) error {
	for _, m := range v {
		switch o := m.Outside; {
		case o == nil:
			if _, attached := m.cluster.Storage(); attached != nil {
				why.waitOut(attachedQuiet, view{m}.lastActive(s.began), m, "has not been silent for")
			}
		case o.Process == nil:
			why.busy = m.String() + " is starting"
		case m.Agent == nil && !poll.Closed(o.Process.Done()):
			if err := s.checkLostWatches(ctx, m, why); err != nil {
				return err
			}
			s.checkProcess(m, why)
		}
	}
	return nil
}

// checkLostWatches waits for a process that is silent only because it backs off before it watches again.
func (s *session) checkLostWatches(ctx context.Context, m member, why *reason) error {
	for _, lapse := range m.Tap.Lapses() {
		if err := s.detectUnreadable(m, lapse); err != nil {
			return err
		}
		switch fault := lapse.Exchange.Obstacle(); {
		case fault != nil:
			why.held = fmt.Sprintf("%s %s because of %s", m, describeLapse(lapse), fault)
		case (lapse.Sure || poll.Since(lapse.At) < watchAgainWithin) && !s.isHopeless(ctx, m, lapse):
			why.busy = m.String() + " " + describeLapse(lapse)
		}
	}
	return nil
}

func (s *session) checkProcess(m member, why *reason) {
	o := m.Outside
	if o.ReadyEarly {
		watches := m.Tap.Watches()
		if len(watches) == 0 {
			why.waitOut(firstWatchWithin, o.Process.Started(), m, "has opened no watch, and has run for less than")
		}
		for _, w := range watches {
			why.waitOut(informerStart, w.Sent, m, "has opened a watch within the last")
		}
	}
	for _, f := range m.Tap.Failures() {
		if f.RetryAfter > 0 {
			why.waitOut(f.RetryAfter+o.Quiet, f.At, m, fmt.Sprintf("was told to %s later, and has waited for less than", f.Request))
		}
	}
	// A process that was seen computing must be silent anew: it may now be asleep only because it waits for a connection.
	why.waitOut(o.Quiet, view{m}.lastActive(s.computed[o.Process]), m, "has not been silent for")
	activity := view{m}.activity()
	switch {
	case !why.idle(), m.Tap.Actor().Role == history.System && s.restedAt[o.Process] == activity:
	case o.Process.Computing():
		s.computed[o.Process] = time.Now()
		why.busy, why.again = m.String()+" is computing", o.Quiet
	default:
		s.restedAt[o.Process] = activity
	}
}

// waitOut makes the look busy until a period has passed since a time.
func (r *reason) waitOut(period time.Duration, since time.Time, who member, what string) {
	if left := period - poll.Since(since); left > r.again {
		r.busy, r.again, r.isSilence = fmt.Sprintf("%s %s %s", who, what, period), left, true
	}
}
