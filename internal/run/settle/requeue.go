package settle

import (
	"context"

	"github.com/steadyenv/steadyenv/internal/control/running"
)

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
		}
		for _, d := range due {
			d.Fire()
		}
	}
}
