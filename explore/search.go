package explore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
)

const (
	// confirmations is how many replays must end as a trial did, for it to be a finding.
	confirmations = 2
	progressEvery = 10 * time.Second
)

// search hands out the plans, and gathers what came of them.
type search struct {
	scenario *Scenario
	baseline *baseline
	plans    []plan

	mu      sync.Mutex
	taken   int
	results []*result // by plan; nil until it has been tried
	shown   time.Time
}

type result struct {
	triggered bool
	// cause is empty if the trial ended well, and is equal for trials that ended alike.
	cause     string
	confirmed bool
	finding   Finding
}

// spread works through the plans on the first stage, and on as many as the pool can lend meanwhile.
func (s *search) spread(ctx context.Context, first *stage) error {
	wanted, enough := context.WithCancel(ctx)
	defer enough()
	workers := []func(context.Context) error{func(ctx context.Context) error {
		defer enough()
		return s.work(ctx, first)
	}}
	if pool := s.scenario.Pool; pool != nil {
		for range min(pool.Size(), len(s.plans)-1) {
			workers = append(workers, func(ctx context.Context) error {
				c, err := pool.Take(wanted)
				if err != nil && wanted.Err() != nil {
					return nil
				} else if err != nil {
					return err
				}
				return errors.Join(s.help(ctx, first, c), pool.Release(context.WithoutCancel(ctx), c))
			})
		}
	}
	return catch.Parallel(ctx, workers...)
}

// help makes sure that a pool's cluster behaves like the first, and then works on it.
func (s *search) help(ctx context.Context, first *stage, c *cluster.Cluster) (err error) {
	if err := first.copyTo(ctx, c); err != nil {
		return err
	}
	st, err := newStage(ctx, c, s.scenario)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, st.close(ctx)) }()
	r, err := st.play(ctx, plan{}, s.baseline)
	if err != nil {
		return err
	}
	if differences := s.baseline.compare(plan{}, r); len(differences) > 0 {
		return fmt.Errorf("undisturbed, the scenario ends differently on the pool's cluster %q; do the steps use the client and the Cluster that they are given? %s", c.Name(), differences[0].text)
	}
	return s.work(ctx, st)
}

func (s *search) work(ctx context.Context, st *stage) error {
	for {
		i, ok := s.take(ctx)
		if !ok {
			return nil
		}
		r, err := s.try(ctx, st, s.plans[i])
		if err != nil {
			return err
		}
		known := s.store(i, r)
		r.confirmed = r.cause != "" && !known
		for n := 0; r.confirmed && n < confirmations; n++ {
			again, err := s.try(ctx, st, s.plans[i])
			if err != nil {
				return err
			}
			r.confirmed = again.cause == r.cause
		}
		s.store(i, r)
	}
}

func (s *search) take(ctx context.Context) (i int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken == len(s.plans) || s.taken == s.scenario.MaxTrials && s.taken > 0 {
		return 0, false
	}
	if time.Since(s.shown) > progressEvery {
		s.shown = time.Now()
		logs.Info(ctx, fmt.Sprintf("exploring: %d of %d plans tried, %d findings", s.taken, len(s.plans), len(s.report().Findings)))
	}
	s.taken++
	return s.taken - 1, true
}

// store reports whether an earlier plan has been confirmed to end in the same way.
func (s *search) store(i int, r result) (known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.results[i] = &r
	return slices.ContainsFunc(s.results[:i], func(other *result) bool { return other != nil && other.confirmed && other.cause == r.cause })
}

func (s *search) try(ctx context.Context, st *stage, p plan) (result, error) {
	r, err := st.play(ctx, p, s.baseline)
	if err != nil {
		return result{}, fmt.Errorf("trying %q: %w", p, err)
	}
	if !r.triggered || r.inapplicable {
		return result{}, nil
	}
	differences := s.baseline.compare(p, r)
	var causes []string
	for _, d := range differences {
		causes = append(causes, d.cause)
	}
	return result{triggered: true, cause: strings.Join(causes, "\n"), finding: s.baseline.tell(p, r, differences)}, nil
}

func (s *search) report() *Report {
	tried := slices.DeleteFunc(slices.Clone(s.results), func(r *result) bool { return r == nil })
	report := &Report{Trials: len(tried), NotTried: len(s.plans) - len(tried)}
	for _, r := range tried {
		lead := slices.IndexFunc(tried, func(other *result) bool { return other.confirmed && other.cause == r.cause })
		switch {
		case !r.triggered:
			report.NotTriggered++
		case r.cause == "":
		case lead < 0:
			report.Unconfirmed = append(report.Unconfirmed, r.finding.Plan)
		case tried[lead] == r:
			f := r.finding
			for _, other := range tried {
				if other != r && other.cause == r.cause {
					f.AlsoBy = append(f.AlsoBy, other.finding.Plan)
				}
			}
			if s.scenario.accepts(f.Plan) || slices.ContainsFunc(f.AlsoBy, s.scenario.accepts) {
				report.Accepted = append(report.Accepted, f)
			} else {
				report.Findings = append(report.Findings, f)
			}
		}
	}
	return report
}
