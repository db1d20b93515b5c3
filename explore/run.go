package explore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/play"
	"github.com/steadyenv/steadyenv/internal/search/propose"
	"github.com/steadyenv/steadyenv/internal/search/report"
)

// Run plays the scenario undisturbed, and then once under each race, from the
// cluster's state at the call and with a fresh operator. It leaves the cluster as
// it found it, with its own checkpoint. Other operators on it are restarted for each run.
//
// Findings are not errors. It is an error if the search was cancelled or could not go on, and if it has no finding and
// no right to pass: the undisturbed runs fail or disagree, the time has run out, no race has come about, or a line of
// Accept matches nothing. The report is never nil, and has what was found until then.
func Run(ctx context.Context, c *cluster.Cluster, s Scenario) (*Report, error) {
	if err := s.validate(); err != nil {
		return report.Failed(err), fmt.Errorf("exploring: %w", err)
	}
	opts := search.Options{
		Config: play.Config{
			Operator: play.Operator{Config: s.Operator, Command: s.Command}, RESTConfigFor: s.RESTConfigFor,
			ExpectReconcileErrors: s.ExpectReconcileErrors, BeforeRun: s.BeforeRun, Always: s.Always,
		},
		Accept: s.Accept, Replay: s.Replay, MaxTrials: s.MaxTrials, Timeout: s.Timeout, Shard: search.Shard(s.Shard), Pool: s.Pool,
	}
	for _, mask := range s.Ignore {
		opts.Ignore = append(opts.Ignore, compare.Mask(mask))
	}
	if s.Check != nil {
		opts.Check = s.Check.call
	}
	proposer := &propose.Scenario{EveryStep: s.EveryStep, OlderState: s.OlderState}
	for i, step := range s.Steps {
		opts.Calls = append(opts.Calls, step.call)
		proposer.Plan.Steps = append(proposer.Plan.Steps, plan.Step{Action: plan.Call, Name: step.name(), Number: i})
	}
	r, err := search.Run(ctx, c, opts, proposer)
	if err != nil {
		return r, fmt.Errorf("exploring: %w", err)
	}
	return r, nil
}

// validate refuses a scenario without steps, and a misspelt race, before anything is run.
func (s *Scenario) validate() error {
	if len(s.Steps) == 0 || slices.ContainsFunc(s.Steps, func(step Step) bool { return step == nil }) {
		return errors.New("a scenario needs at least one step, and none may be nil")
	}
	if _, err := plan.ParseRace(s.Replay, len(s.Steps)); err != nil && s.Replay != "" {
		return fmt.Errorf("in Replay: %w", err)
	}
	for _, line := range confirm.ParseAccepted(s.Accept) {
		if _, err := plan.ParseRace(line.Case, len(s.Steps)); err != nil && line.ID == "" && line.Case != plan.Undisturbed {
			return fmt.Errorf("in Accept: %w", err)
		}
	}
	return nil
}
