package settle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

const (
	// A key gets promptRetries at once. Later ones come after a growing pause,
	// for errors that heal with time, so that maxRetries take about two seconds.
	promptRetries, maxRetries = 10, 30
	retryPause                = 10 * time.Millisecond
	// maxBatches is how often one key may be delayed anew before that counts as a loop.
	maxBatches = 500
)

// ErrFailing is the cause when a reconcile keeps failing.
var ErrFailing = errors.New("a reconcile keeps failing")

var errRequeue = errors.New("it asks to be requeued, without an error or a RequeueAfter")

type delayedKey struct {
	tracker *queues.Tracker
	key     any
	retry   bool
}

func keyOf(d queues.Delayed) delayedKey { return delayedKey{d.Tracker, d.Key, d.Retry} }

// fireWork is called when all else is idle. It makes due the keys that handlers
// have delayed briefly, or if there are none, those that await a retry.
func (s *session) fireWork(ctx context.Context, v view) (fired bool, err error) {
	var batches, retries []queues.Delayed
	for _, m := range v {
		for _, q := range m.Queues {
			for _, d := range q.Work() {
				attempts := s.fired[keyOf(d)]
				switch cause := cmp.Or(d.Err, errRequeue); {
				case !d.Retry && attempts >= maxBatches:
					return false, fmt.Errorf("%s delays %v again each time that it comes due", q.Name, d.Key)
				case !d.Retry:
					batches = append(batches, d)
				case attempts > 0 && (s.Tolerant || m.Expects(cause)):
				case attempts >= maxRetries:
					return false, fmt.Errorf("%w: %s has tried %v %d times; if that is intended, declare it with ExpectReconcileError; the last error: %w",
						ErrFailing, q.Name, d.Key, attempts, cause)
				default:
					retries = append(retries, d)
				}
			}
		}
	}
	due := retries
	if len(batches) > 0 {
		due = slices.SortedFunc(slices.Values(batches), func(a, b queues.Delayed) int { return cmp.Compare(a.Left(), b.Left()) })
	}
	fewest := maxRetries
	for _, d := range due {
		fewest = min(fewest, s.fired[keyOf(d)])
	}
	if len(batches) == 0 && len(due) > 0 && fewest > promptRetries {
		if err := poll.Pause(ctx, time.Duration(fewest-promptRetries)*retryPause); err != nil {
			return false, fmt.Errorf("%w: %s is retrying %v: %w", err, due[0].Tracker.Name, due[0].Key, cmp.Or(due[0].Err, errRequeue))
		}
	}
	for _, d := range due {
		s.fired[keyOf(d)]++
		d.Fire()
	}
	return len(due) > 0, nil
}
