package settle

import (
	"context"
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// FastForward moves the clusters' clocks on by d. It fires the timers that come
// due in their order, and settles before the first and after each.
func FastForward(ctx context.Context, clusters []*running.Cluster, d time.Duration, opts Options) error {
	s := newSession(clusters, opts)
	defer s.close()
	defer func() {
		for q := range s.holds {
			q.ClockMoved()
		}
	}()
	// A timer shorter than a round of this loop is always overdue. Firing it
	// again costs its own delay, so that the loop ends.
	firedSinceSkip := map[delayedKey]bool{}
	for left := d; ; {
		if err := s.settle(ctx); err != nil {
			return fmt.Errorf("after %s: %w", (d - left).Round(time.Millisecond), err)
		}
		next := s.nextTimer(func(key delayedKey) bool { return left == 0 && firedSinceSkip[key] })
		skip := max(next.left, 0)
		if firedSinceSkip[next.key] && skip == 0 {
			skip = min(next.delay, left)
		}
		if next.fire == nil || skip > left {
			s.skip(left)
			return nil
		}
		if skip > 0 {
			s.skip(skip)
			left -= skip
			clear(firedSinceSkip)
		}
		firedSinceSkip[next.key] = true
		next.fire()
	}
}

func (s *session) skip(d time.Duration) {
	for _, c := range s.clusters {
		c.Clock().Skip(d)
	}
}

// timer is one of a queue or of a clock.
type timer struct {
	key         delayedKey
	left, delay time.Duration
	fire        func()
}

func (s *session) nextTimer(skip func(delayedKey) bool) (next timer) {
	consider := func(t timer) {
		if next.fire == nil || t.left < next.left {
			next = t
		}
	}
	for _, m := range s.view() {
		for _, q := range m.Queues {
			if d, ok := q.NextTimer(func(key any) bool { return skip(delayedKey{q, key, false}) }); ok {
				consider(timer{keyOf(d), d.Left(), d.Delay, d.Fire})
			}
		}
	}
	for _, c := range s.clusters {
		if t, ok := c.Clock().Next(); ok && !skip(delayedKey{key: t.ID}) {
			consider(timer{delayedKey{key: t.ID}, c.Clock().Until(t.Due), t.Period, t.Fire})
		}
	}
	return next
}

// Requeue settles, makes every RequeueAfter due at once without moving the clock, and
// settles again. It goes on for as long as there are any and again returns true.
func Requeue(ctx context.Context, clusters []*running.Cluster, again func() bool) error {
	s := newSession(clusters, Options{})
	defer s.close()
	for {
		if err := s.settle(ctx); err != nil {
			return err
		}
		var due []queues.Delayed
		for _, m := range s.view() {
			for _, q := range m.Queues {
				taken := map[any]bool{}
				isTaken := func(key any) bool { return taken[key] }
				for d, ok := q.NextTimer(isTaken); ok; d, ok = q.NextTimer(isTaken) {
					taken[d.Key], due = true, append(due, d)
				}
			}
		}
		if len(due) == 0 || !again() {
			return nil
		}
		for _, d := range due {
			d.Fire()
		}
	}
}
