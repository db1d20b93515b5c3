package settle

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// checkRetries is for operators with a queue that we cannot see into. Where the same request has
// failed several times in a row, that queue is backing off, and the pauses so far tell when the next attempt is due.
func (s *session) checkRetries(_ context.Context, v view, why *reason) error {
	const growth = 3 // a back-off usually doubles
	for _, m := range v {
		if !why.unseenQueues || m.Memory == nil {
			continue
		}
		if s.skipping {
			m.Memory.SkippedPastQueue.Store(true)
		}
		for _, f := range m.Tap.Failures() {
			r := f.Request
			if r.Reconcile != 0 || r.Verb == "list" || r.Verb == "watch" || m.Expects(errors.New(r.Message)) {
				continue
			}
			switch {
			case f.Attempts < promptRetries || poll.Since(f.Since) < cmp.Or(s.Patience, defaultPatience):
			case s.Tolerant:
				continue
			case f.At.After(s.began):
				return fmt.Errorf("%w: %s has tried to %s %d times; if that is intended, declare it with ExpectReconcileError; the last error: %s",
					ErrFailing, m, r, f.Attempts, r.Message)
			}
			why.waitOut(growth*f.Pause, f.At, m, fmt.Sprintf("keeps failing to %s, and has backed off for less than", r))
		}
	}
	return nil
}
