// Package search is the engine of Explore and Audit. Its packages are the stages of a search:
// propose makes cases as plans, play turns a plan into a run, rules and excuses judge runs by
// their evidence, confirm tells findings from chance, and report tells the result.
package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/play"
	"github.com/steadyenv/steadyenv/internal/search/propose"
	"github.com/steadyenv/steadyenv/internal/search/report"
)

// Run tries the proposer's cases, from the cluster's state at the call, and leaves the cluster as it found it.
// It always returns a report. The error says what has ended the search early, or why one without findings may not pass.
func Run(ctx context.Context, c *cluster.Cluster, opts Options, proposer propose.Proposer) (*report.Report, error) {
	s := &search{Options: opts, proposer: proposer, began: time.Now(), tally: newTally(), listed: sets.New[string]()}
	err := s.run(ctx, c)
	r := s.report(ctx, err)
	if s.Replay != "" && len(r.Unjudged) == 0 {
		return r, nil // that a replayed race has not come about is an answer, which the report has in Unmatched
	}
	return r, cmp.Or(err, r.Conclude())
}

// maxOvertime is how long findings may be confirmed after the Timeout, unless that is shorter itself.
const maxOvertime = 30 * time.Second

// withOvertime returns how long a search with that Timeout may take in all.
func withOvertime(timeout time.Duration) time.Duration {
	if timeout == 0 || timeout > math.MaxInt64-maxOvertime {
		return math.MaxInt64
	}
	return timeout + min(timeout, maxOvertime)
}

// search hands out the cases, and gathers what has come of them.
type search struct {
	Options
	proposer propose.Proposer
	examiner confirm.Examiner
	// limited ends at the Timeout, which ends first tries. What has been seen by then is followed up until overtime ends.
	limited, overtime context.Context
	began             time.Time
	// announced has the headlines that the progress has told.
	announced sync.Map

	mu sync.Mutex
	tally
	// entries has the cases of this shard in their order, of which taken have been handed out.
	entries []*entry
	taken   int
	// ahead has cases of a later batch, for a lab that would be idle.
	ahead []plan.Case
	// listed has the names of the entries.
	listed sets.Set[string]
	// screening counts the screens that are being tried, and so may add cases.
	screening int
	// proposedAll is set once the proposer has no more cases, and needsBatch while its next batch must be made whatever the limit.
	proposedAll, needsBatch bool
	// firstCase is when the first case was handed out, and shown when the progress was last told.
	firstCase, shown time.Time
}

func (s *search) run(ctx context.Context, c *cluster.Cluster) (err error) {
	if err := s.complete(c); err != nil {
		return err
	}
	variables, err := settings.From(ctx)
	if err := cmp.Or(err, s.Operator.Build(ctx), s.Previous.Build(ctx)); err != nil {
		return err
	}
	s.runs, s.examiner.Accepted, s.examiner.IsKnown = variables.Runs, confirm.ParseAccepted(s.Accept), s.isKnown
	s.examiner.HasFinding = s.hasFinding
	s.examiner.Masks, s.examiner.ExpectedErrors, s.examiner.Replayed = s.Ignore, s.ExpectReconcileErrors, s.Replay != ""
	limited, cancel := poll.Within(ctx, cmp.Or(s.Timeout, math.MaxInt64))
	defer cancel()
	overtime, cancel := poll.Within(ctx, withOvertime(s.Timeout))
	defer cancel()
	first, err := play.Open(limited, c, s.Config)
	if err != nil {
		return err
	}
	s.limited, s.overtime = limited, overtime
	err = s.spread(ctx, first)
	if err != nil && limited.Err() != nil {
		// A deadline is an ending like any other, and the report says what it has left out.
		if err = context.Cause(limited); errors.Is(err, context.DeadlineExceeded) {
			err = nil
		}
	}
	return errors.Join(err, first.Close(ctx))
}

// spread works through the cases in the first lab, and in as many as the pool can lend meanwhile.
func (s *search) spread(ctx context.Context, first *play.Lab) error {
	wanted, enough := context.WithCancel(s.limited)
	defer enough()
	workers := []func(context.Context) error{func(ctx context.Context) error {
		defer enough()
		return s.work(ctx, first, true)
	}}
	// The pool's clusters start while the first cases are being made.
	most := cmp.Or(s.MaxTrials, math.MaxInt)
	if s.Replay != "" {
		most = 1
	}
	for i := 0; s.Pool != nil && i < min(s.Pool.Size(), most-1); i++ {
		workers = append(workers, func(ctx context.Context) error {
			c, err := s.Pool.Take(logr.NewContext(wanted, logr.Discard()))
			if err != nil && wanted.Err() != nil {
				return nil
			} else if err != nil {
				return err
			}
			return errors.Join(s.help(ctx, first, c), s.Pool.Release(context.WithoutCancel(ctx), c))
		})
	}
	return catch.Parallel(ctx, workers...)
}

// help sets up a pool's cluster like the first, and then works on it.
func (s *search) help(ctx context.Context, first *play.Lab, c *cluster.Cluster) (err error) {
	cfg := s.Config
	if s.Prepare != nil {
		cfg.Operator, err = s.Prepare(ctx, c)
	} else {
		err = first.CopyTo(ctx, c)
	}
	if err != nil {
		return err
	}
	lab, err := play.Open(ctx, c, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.Close(ctx)) }()
	lab.ShareSecrets(first)
	if err := s.work(ctx, lab, false); err != nil {
		return fmt.Errorf("on the pool's cluster %q: %w", c.Name(), err)
	}
	return nil
}

// work tries cases until none is left, in a pool's lab after a check that it behaves like the first.
// Only the first lab proposes more, since the proposer asks that cluster what the operator serves.
func (s *search) work(ctx context.Context, lab *play.Lab, proposes bool) error {
	for isChecked := proposes; ; isChecked = true {
		e, err := s.take(ctx, lab, proposes)
		if e != nil && !isChecked {
			err = s.examiner.BehavesAlike(ctx, lab, e.Case)
		}
		if e != nil && err == nil {
			err = s.examine(ctx, lab, e)
		}
		switch {
		case err != nil && s.limited.Err() != nil && ctx.Err() == nil:
			return nil // the Timeout must not cut off what other labs are following up
		case err != nil || e == nil:
			return err
		}
	}
}

// examine tries a case, and takes over what it has shown.
func (s *search) examine(ctx context.Context, lab *play.Lab, e *entry) error {
	began := time.Now()
	limited, cancel := poll.AlsoUntil(ctx, s.limited)
	defer cancel()
	overtime, cancel := poll.AlsoUntil(ctx, s.overtime)
	defer cancel()
	outcome, err := s.examiner.Examine(overtime, limited, lab, e.Case)
	if len(e.Parts) > 0 {
		defer s.followScreen(e, outcome.Next)
	}
	if outcome.Tried {
		outcome.Play = nil // the lab goes on to other cases
		s.proposer.Note(outcome.Evidence)
		if s.runs != "" && len(e.Parts) == 0 {
			err = cmp.Or(err, outcome.Save(filepath.Join(s.runs, kube.Slug(e.Name, 120)+evidence.Extension)))
		}
		s.mu.Lock()
		e.tried, e.skipped, e.took = true, outcome.Skipped, time.Since(began)
		news := s.add(e, outcome)
		s.mu.Unlock()
		for _, seen := range news {
			if s.examiner.Accepted.Covers(seen) {
				continue
			}
			if _, isRepeat := s.announced.LoadOrStore(report.Headline(seen), nil); !isRepeat {
				logs.Info(ctx, "confirmed: "+report.Headline(seen))
			}
			break
		}
	}
	if err != nil {
		return fmt.Errorf("trying %q: %w", e.Name, err)
	}
	return nil
}
