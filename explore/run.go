package explore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Run plays the scenario undisturbed, and then once under each plan, from the
// cluster's state at the call and with a fresh operator. It leaves the cluster as
// it found it, with its own checkpoint. Other operators on it are restarted for each trial.
//
// Findings are not errors, and neither is a deadline that passes during the
// search. It is an error if the undisturbed runs fail or disagree.
func Run(ctx context.Context, c *cluster.Cluster, s Scenario) (*Report, error) {
	report, err := run(ctx, c, &s)
	if err != nil {
		return nil, fmt.Errorf("exploring: %w", err)
	}
	return report, nil
}

func run(ctx context.Context, c *cluster.Cluster, s *Scenario) (_ *Report, err error) {
	if err := s.validate(); err != nil {
		return nil, err
	}
	var plans []plan
	if s.Replay != "" {
		p, err := parsePlan(s.Replay, len(s.Steps))
		if err != nil {
			return nil, fmt.Errorf("in Replay: %w", err)
		}
		plans = []plan{p}
	}
	if s.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = poll.Within(ctx, s.Timeout)
		defer cancel()
	}
	first, err := newStage(ctx, c, s)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, first.close(ctx)) }()
	b, err := learn(ctx, first)
	if err != nil {
		return nil, err
	}
	if plans == nil {
		plans = slices.DeleteFunc(plansFor(b.runs, s.OlderState), func(p plan) bool { return !s.Shard.has(p.String()) && !s.accepts(p.String()) })
	}
	logs.Info(ctx, "exploring", "plans", len(plans))
	search := &search{scenario: s, baseline: b, plans: plans, results: make([]*result, len(plans)), shown: time.Now()}
	if err := search.spread(ctx, first); err != nil && !errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		return nil, err
	}
	return search.report(), nil
}

func (s *Scenario) accepts(plan string) bool {
	return slices.ContainsFunc(s.Accept, func(accepted string) bool { return strings.TrimSpace(accepted) == plan })
}
