package audit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/settle"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/operator"
)

// finish lets the operator do all that it will. A reconcile that keeps failing does
// not end the run, since each check judges that in its own way; see [subject.troubleIn].
func (s *subject) finish(ctx context.Context, t *search.Trial) error {
	failing, err := s.finishHastily(ctx, t)
	if err != nil || !failing || s.waiting || s.cfg.isBinary() {
		return err
	}
	rc, err := running.Of(t.Cluster)
	if err != nil {
		return err
	}
	var opts settle.Options
	if s.surveyed && !s.healsWithTime {
		opts.Patience = time.Second
	}
	err = settle.Wait(ctx, []*running.Cluster{rc}, opts)
	if errors.Is(err, operator.ErrFailing) {
		return nil
	} else if err != nil {
		return err
	}
	failing, err = s.finishHastily(ctx, t)
	if !s.surveyed && !failing {
		s.healsWithTime = true
	}
	return err
}

// finishSoon is the wait of a step after which a failing reconcile is no finding.
func (s *subject) finishSoon(ctx context.Context, t *search.Trial) error {
	if s.healsWithTime {
		return s.finish(ctx, t)
	}
	_, err := s.finishHastily(ctx, t)
	return err
}

// finishHastily gives a failing reconcile only a few retries, for as long as it stores nothing.
func (s *subject) finishHastily(ctx context.Context, t *search.Trial) (failing bool, err error) {
	const rounds, fruitlessRounds = 12, 2
	defer t.Operator().ExpectReconcileError("")()
	for round, fruitless, changes := 0, 0, -1; round < rounds && fruitless < fruitlessRounds; round++ {
		if err := t.Finish(ctx); err != nil {
			return false, err
		}
		if s.cfg.isBinary() {
			if err := s.logs.catchUp(t); err != nil {
				return false, err
			}
		}
		r, err := t.SoFar(ctx)
		if err != nil {
			return false, err
		}
		results := lastResults(r, r.Last())
		failing = s.failure(results) != nil
		retries := slices.ContainsFunc(results, func(r *history.Record) bool { return r.Result.Requeue || r.Result.Error != "" && !r.Result.Terminal })
		marked := s.pretend && markReady(ctx, t, r)
		if !retries && !marked {
			break
		}
		before := changes
		changes = len(operatorChanges(r, r.Last()))
		if changes == before {
			fruitless++
		}
	}
	return failing, nil
}

// binaryPatience is how long a binary gets to do what it may have left to a timer, which cannot be seen or fired.
const binaryPatience = 6 * time.Second

// until is a step's wait for an outcome that a binary may reach later.
func (s *subject) until(wait action, reached func(*search.Recording) bool) action {
	return func(ctx context.Context, t *search.Trial) error {
		if err := wait(ctx, t); err != nil || !s.cfg.isBinary() {
			return err
		}
		patience, cancel := context.WithTimeout(ctx, binaryPatience)
		defer cancel()
		waited := false
		_ = cluster.Until(patience, func(context.Context) error { // the check judges what has not come
			r, err := t.SoFar(ctx)
			if err == nil && !reached(r) {
				waited, err = true, errors.New("not yet")
			}
			return err
		}, t.Cluster)
		if !waited {
			return nil
		}
		return wait(ctx, t)
	}
}
