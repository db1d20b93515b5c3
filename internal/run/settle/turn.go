package settle

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// promptRetry covers the first retries of a key, whose back-off begins at 5 ms.
const promptRetry = 50 * time.Millisecond

// checkPromptWork finds the delayed keys that would be reconciled before a real pod could start:
// batched events, and retries that come soon. A key that keeps failing, perhaps until its pod runs, is none.
func (s *session) checkPromptWork(_ context.Context, v view, why *reason) error {
	for _, m := range v {
		_, active := m.Tap.Activity().Read()
		for _, q := range m.Queues {
			for _, d := range q.Delayed() {
				if d.Kind == queues.Batched || apierrors.IsConflict(d.Err) || d.IsRetry() && time.Since(active) < promptRetry {
					why.busy = fmt.Sprintf("%s is about to reconcile %v", q.Name, d.Key)
				}
			}
		}
	}
	return nil
}
