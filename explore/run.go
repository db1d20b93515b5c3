package explore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/races"
)

// Run plays the scenario undisturbed, and then once under each plan, from the
// cluster's state at the call and with a fresh operator. It leaves the cluster as
// it found it, with its own checkpoint. Other operators on it are restarted for each trial.
//
// Findings are not errors, and neither is a deadline that passes during the search. It is an
// error if the undisturbed runs fail or disagree, and if the search would pass for having shown nothing:
// there is no plan, none has triggered, or a line of Accept matches nothing and there is no finding.
func Run(ctx context.Context, c *cluster.Cluster, s Scenario) (*Report, error) {
	report, err := run(ctx, c, &s)
	if err != nil {
		return nil, fmt.Errorf("exploring: %w", err)
	}
	return (*Report)(report), nil
}

func run(ctx context.Context, c *cluster.Cluster, s *Scenario) (*search.Report[Finding], error) {
	if len(s.Steps) == 0 || slices.ContainsFunc(s.Steps, func(step Step) bool { return step == nil }) {
		return nil, errors.New("a scenario needs at least one step, and none may be nil")
	}
	check := &races.Check{EveryStep: s.EveryStep, OlderState: s.OlderState}
	for _, step := range s.Steps {
		check.Script.Steps = append(check.Script.Steps, search.Step{Name: step.name(), Do: step.inTrial})
	}
	if s.Check != nil {
		check.Script.Check = s.Check.inTrial
	}
	if err := s.checkPlans(check); err != nil {
		return nil, err
	}
	cfg := search.Config{
		Operator: search.Operator{Config: s.Operator, Command: s.Command}, RESTConfigFor: s.RESTConfigFor, ExpectReconcileErrors: s.ExpectReconcileErrors,
		Always: s.Always, Accept: s.Accept, Replay: s.Replay, MaxTrials: s.MaxTrials, Timeout: s.Timeout, Shard: search.Shard(s.Shard), Pool: s.Pool,
	}
	for _, mask := range s.Ignore {
		cfg.Ignore = append(cfg.Ignore, compare.Mask(mask))
	}
	return search.Run[Finding](ctx, c, cfg, check)
}

// checkPlans refuses a misspelt plan before anything is run.
func (s *Scenario) checkPlans(check *races.Check) error {
	if _, err := check.Parse(s.Replay); err != nil && s.Replay != "" {
		return fmt.Errorf("in Replay: %w", err)
	}
	for _, line := range s.Accept {
		plan := search.AcceptedCase(line)
		if _, err := check.Parse(plan); err != nil && plan != races.Undisturbed {
			return fmt.Errorf("in Accept: %w", err)
		}
	}
	return nil
}
