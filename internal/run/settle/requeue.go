package settle

import (
	"context"
	"slices"

	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// Requeue settles, makes every RequeueAfter due at once without moving the clock, and
// settles again. It goes on for as long as there are any and again returns true.
func Requeue(ctx context.Context, clusters []*running.Cluster, opts Options, again func() bool) error {
	s := newSession(clusters, opts)
	defer s.close()
	for {
		if err := s.settle(ctx); err != nil {
			return err
		}
		var due []queues.Delayed
		for _, m := range s.view() {
			for _, q := range m.Queues {
				due = append(due, slices.DeleteFunc(q.Delayed(), queues.Delayed.IsRetry)...)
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
