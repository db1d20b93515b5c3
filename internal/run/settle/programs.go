package settle

import (
	"context"
	"fmt"
	"time"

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
)

// checkPrograms has to go by silence, since another process shows only its traffic and its threads.
func (s *session) checkPrograms(_ context.Context, v view, why *reason) error {
	for _, m := range v {
		switch o := m.Outside; {
		case o == nil:
			if _, attached := m.cluster.Storage(); attached != nil {
				why.waitOut(attachedQuiet, view{m}.lastActive(s.began), m, "has not been silent for")
			}
		case o.Process == nil:
			why.busy = m.String() + " is starting"
		case !poll.Closed(o.Process.Done()):
			s.checkProcess(m, why)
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
	// A process that was seen computing must be silent anew: it may now be asleep only because it waits for a connection.
	why.waitOut(o.Quiet, view{m}.lastActive(s.computed[o.Process]), m, "has not been silent for")
	if why.idle() && o.Process.Computing() {
		s.computed[o.Process] = time.Now()
		why.busy, why.again = m.String()+" is computing", o.Quiet
	}
}

// waitOut is busy until the period has passed.
func (r *reason) waitOut(period time.Duration, since time.Time, who member, what string) {
	if left := period - time.Since(since); left > r.again {
		r.busy, r.again, r.isSilence = fmt.Sprintf("%s %s %s", who, what, period), left, true
	}
}
