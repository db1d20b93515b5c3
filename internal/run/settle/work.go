package settle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/run/agent"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

const (
	// A failing key gets promptRetries at once. Later ones come after a growing pause,
	// for errors that heal with time, so that minRetries take about two seconds.
	promptRetries, minRetries = 10, 30
	retryPause, longestPause  = 10 * time.Millisecond, 250 * time.Millisecond
	// sparingRetries is how often a sparing wait tries a key again. Its caches have caught up before each.
	sparingRetries = 3
	// defaultPatience is how long an error may take to heal, as when a dependency is starting.
	defaultPatience = 10 * time.Second
	// idleRequeues is how often a key may ask to go on while nothing changes, before it counts as waiting.
	idleRequeues = 10
	// maxBatches is how often one key may be delayed anew before that counts as a loop.
	maxBatches = 500
)

// ErrFailing is the cause when a reconcile keeps failing.
var ErrFailing = errors.New("a reconcile keeps failing")

type delayedKey struct {
	tracker *queues.Tracker
	key     any
	kind    queues.Kind
}

func keyOf(d queues.Delayed) delayedKey { return delayedKey{d.Tracker, d.Key, d.Kind} }

func byTimeLeft(a, b queues.Delayed) int { return cmp.Compare(a.Left(), b.Left()) }

// firings counts how often a key has been made due in a row. For a failing key the
// count begins anew after a success. For a key that asks to go on, it begins anew after any progress.
type firings struct {
	row   uint64
	count int
	since time.Time
}

func (s *session) firingsOf(d queues.Delayed) *firings {
	row := uint64(d.Streak)
	if d.Kind == queues.Requeued || d.Kind == queues.GoingOn {
		row = uint64(s.writes.progress)
	}
	f := s.fired[keyOf(d)]
	if f == nil || f.row != row {
		f = &firings{row: row, since: time.Now()}
		s.fired[keyOf(d)] = f
	}
	return f
}

// fireWork is called when all else is idle. It makes due the keys that handlers have delayed
// briefly. If there are none, it takes those that ask to go on, and those that await a retry.
func (s *session) fireWork(ctx context.Context, v view) (fired bool, err error) {
	var batches, others []queues.Delayed
	countWrites, pause := sync.OnceFunc(s.countWrites), min(longestPause, cmp.Or(s.Patience, defaultPatience))
	for _, m := range v {
		for _, d := range (view{m}).delayed() {
			if d.Kind == queues.Timer {
				continue
			}
			countWrites()
			switch f := s.firingsOf(d); {
			case d.Kind == queues.Batched && f.count >= maxBatches:
				return false, fmt.Errorf("%s delays %v again each time that it comes due", d.Tracker.Name, d.Key)
			case d.Kind == queues.Batched:
				batches, pause = append(batches, d), 0
			case d.Kind != queues.Failing && f.count < idleRequeues && (!s.Sparing || f.count < sparingRetries):
				others, pause = append(others, d), 0
			case d.Kind == queues.Failing:
				again, err := s.triesAgain(m, d, f)
				if err != nil {
					return false, err
				}
				if again {
					others, pause = append(others, d), min(pause, time.Duration(f.count-promptRetries)*retryPause)
				}
			}
		}
	}
	due := others
	if len(batches) > 0 {
		due = slices.SortedFunc(slices.Values(batches), byTimeLeft)
	}
	if len(due) > 0 && pause > 0 {
		if err := poll.Pause(ctx, pause); err != nil {
			return false, fmt.Errorf("%w: %w", err, s.failure(due[0]))
		}
	}
	for _, d := range due {
		s.firingsOf(d).count++
		if d.IsRetry() {
			s.retried[keyOf(d)] = d
		}
		d.Fire()
	}
	return len(due) > 0, nil
}

// triesAgain decides about a key whose reconcile has failed.
func (s *session) triesAgain(m member, d queues.Delayed, f *firings) (bool, error) {
	// The name outlives a restart, which the tracker does not.
	name := fmt.Sprint(d.Tracker.Name, " for ", d.Key)
	_, tolerated := m.Memory.tolerated.Load(name)
	switch {
	case m.Expects(d.Err):
		return f.count == 0, nil
	case s.Tolerant && tolerated:
		return f.count < promptRetries, nil
	case s.Hasty && f.count >= promptRetries, s.Sparing && f.count >= sparingRetries && (s.Hasty || !mayHeal(d.Err)):
		return false, s.failure(d)
	case f.count < minRetries || mayHeal(d.Err) && poll.Since(f.since) < cmp.Or(s.Patience, defaultPatience):
		return true, nil
	case s.Tolerant:
		m.Memory.tolerated.Store(name, nil)
		return false, nil
	}
	return false, s.failure(d)
}

// mayHeal is false for a panic, for a dial that the agent refuses, and for a request that the server will never accept.
func mayHeal(err error) bool {
	return !strings.HasPrefix(err.Error(), "panic: ") && !strings.Contains(err.Error(), agent.Refusal) &&
		!apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) && !apierrors.IsForbidden(err)
}

func (s *session) failure(d queues.Delayed) error {
	return fmt.Errorf("%w: %s has tried %v %d times; if that is intended, declare it with ExpectReconcileError; the last error: %w",
		ErrFailing, d.Tracker.Name, d.Key, s.firingsOf(d).count, d.Err)
}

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
