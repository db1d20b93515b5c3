package settle

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// promptRetry covers the first retries of a key, whose back-off begins at 5 ms.
const promptRetry = 50 * time.Millisecond

// checkPromptWork finds the delayed keys that would be reconciled before a real pod could start:
// batched events, and retries that come soon. A key that keeps failing, perhaps until its pod runs, is none.
func (s *session) checkPromptWork(_ context.Context, v view, why *reason) error {
	for _, m := range v {
		_, active := m.Tap.Activity().Read()
		for _, d := range m.delayed() {
			if d.Kind == queues.Batched || apierrors.IsConflict(d.Err) || d.IsRetry() && time.Since(active) < promptRetry {
				why.busy = fmt.Sprintf("%s is about to reconcile %v", d.Tracker.Name, d.Key)
			}
		}
	}
	return nil
}

// AwaitQuiet returns when the one program behind a tap has seen every write and is silent, whatever its backlog.
func AwaitQuiet(ctx context.Context, c *running.Cluster, program *tap.Tap) error {
	s := newOnlooker([]*running.Cluster{c}, history.System)
	s.only = program
	return poll.Until(ctx, func(ctx context.Context) error {
		why, err := s.lookWith(ctx, s.view(), s.checkRequests, s.checkWatches, s.checkPrograms)
		if err == nil && !why.idle() {
			return errors.New(why.busy)
		}
		return poll.Final(err)
	})
}
