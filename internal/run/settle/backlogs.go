package settle

import (
	"context"
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/internal/control/running"
)

// checkBacklogs finds the work that silence hides, such as a Job controller that batches its events for a second.
func (s *session) checkBacklogs(ctx context.Context, v view, why *reason) error {
	for _, m := range v {
		reader, ok := m.component.(running.BacklogReader)
		if !ok {
			continue
		}
		backlog, err := reader.Backlog(ctx, m.cluster)
		if err != nil {
			return fmt.Errorf("looking for the work of %s: %w", m, err)
		}
		if backlog.What != "" && (backlog.Patience == 0 || time.Since(v.lastActive(time.Time{})) < backlog.Patience) {
			why.busy = backlog.What
			return nil
		}
	}
	return nil
}
