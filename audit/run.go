package audit

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/play"
	"github.com/steadyenv/steadyenv/internal/search/propose"
	"github.com/steadyenv/steadyenv/internal/search/report"
	"github.com/steadyenv/steadyenv/operator"
)

// Run audits an operator, from the cluster's state at the call. It leaves the cluster as it found it.
//
// Findings are not errors. It is an error if the audit was cancelled or could not go on, as when the operator does not start. It is
// also one if the audit has no finding and no right to pass: the time has run out, a sample that was given could not be judged, or a
// line of Accept matches nothing. The report is never nil, and has what was found until then.
func Run(ctx context.Context, c *cluster.Cluster, cfg Config) (*explore.Report, error) {
	r, err := run(ctx, c, &cfg)
	if r == nil {
		r = report.Failed(err)
	}
	if err != nil {
		return r, fmt.Errorf("auditing: %w", err)
	}
	return r, nil
}

func run(ctx context.Context, c *cluster.Cluster, cfg *Config) (_ *explore.Report, err error) {
	rc, err := running.Of(c)
	if err != nil {
		return nil, err
	}
	counters, err := os.MkdirTemp(rc.Describe().Dir, "counters-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(counters)
	instrument := func(cmd operator.Command) operator.Command { return countingStatements(cmd, counters) }
	found := &fromProject{}
	if cfg.Project != "" {
		if found, err = openProject(ctx, c, cfg, instrument); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, found.close(ctx)) }()
	} else if cfg.Command.Package != "" {
		cfg.Command = instrument(cfg.Command)
	}
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	l := &loader{cluster: c, running: rc, proposer: &propose.Audit{Limit: cfg.MaxPerCheck, Upgrade: cfg.Previous != nil}}
	l.proposer.Screens = cfg.MaxPerCheck == 0 && cfg.MaxTrials == 0
	if err := l.load(ctx, cfg, found); err != nil {
		return nil, err
	}
	if l.proposer.Granted, err = permissionsOf(ctx, c, cfg); err != nil {
		return nil, err
	}
	opts := cfg.options()
	if cfg.Project != "" {
		opts.Workload, opts.Operator.Beside = found.project.Workload(), found.deployment.Beside
		opts.Prepare = func(ctx context.Context, other *cluster.Cluster) (play.Operator, error) {
			return found.prepare(ctx, other, opts.Operator)
		}
		// Without the agent, the ports of the project's Deployment are fixed, so only one copy can run.
		if cfg.Command.Path != "" {
			opts.Pool = nil
		}
	}
	r, err := search.Run(ctx, c, opts, l.proposer)
	r.Coverage = append(r.Coverage, found.Notes...)
	if cfg.Command.Package != "" && cfg.Replay == "" && r.Trials > 0 && ctx.Err() == nil {
		said, uncounted := describeStatements(ctx, cfg.Command, counters)
		if uncounted != nil {
			said = []string{"The operator's statements could not be counted: " + uncounted.Error()}
		}
		r.Coverage = append(r.Coverage, said...)
	}
	return r, err
}
