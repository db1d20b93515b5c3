// Package propose makes the cases of a search: the races of a scenario, and all that an audit does to a sample.
package propose

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
	"github.com/steadyenv/steadyenv/internal/search/report"
)

// Proposer makes cases in batches, so that the first can be tried before all runs have been played that the later ones are made from.
type Proposer interface {
	// Next returns the next batch.
	Next(context.Context, Bench) (Batch, error)
	// Note is told of each case that has been tried. It may be called concurrently.
	Note(*evidence.Evidence)
	// Cover completes a report with what has not been reached, and why.
	Cover(*report.Report)
}

// Batch is some cases in their order.
type Batch struct {
	Cases []plan.Case
	// Ahead has cases that a later batch is sure to have. A lab that would otherwise wait for that batch may try them.
	Ahead []plan.Case
	// More is set if another batch follows. Needed is set if that one checks a sample which the user has given,
	// so that it has to be made even if no further case is tried.
	More, Needed bool
}

// Bench is where a proposer plays the runs that it learns from.
type Bench struct {
	Lab     confirm.Player
	Archive *confirm.Archive
	// Replay is the one case that is wanted, or "". Named has that case, or else those of the accepted findings, which no limit may leave out.
	Replay string
	Named  []string
}

// Scenario proposes the races of the user's steps.
type Scenario struct {
	Plan                  plan.Plan
	EveryStep, OlderState bool
}

// Next implements [Proposer].
func (s *Scenario) Next(ctx context.Context, b Bench) (Batch, error) {
	q := b.Archive.Inquire(ctx, b.Lab, plan.Case{})
	surveys, err := surveyRaces(q, s.Plan)
	if err != nil {
		return Batch{}, err
	}
	if b.Replay == "" && !slices.ContainsFunc(surveys, func(s *survey) bool { return len(s.writes) > 0 }) {
		return Batch{}, whyNoWrites(q.First(s.Plan.Under(plan.Race{})).Run)
	}
	without := []plan.Disturbance{plan.FailedRead}
	if !s.OlderState {
		without = append(without, plan.OlderState)
	}
	races := racesOf(surveys, 0, without...)
	for _, name := range b.Named {
		if race, err := plan.ParseRace(name, len(s.Plan.Steps)); err == nil && !slices.Contains(races, race) {
			races = append(races, race)
		}
	}
	var cases []plan.Case
	for _, race := range races {
		cases = append(cases, plan.Case{Name: race.String(), Kind: string(race.Disturbance), Plan: s.Plan.Under(race), EveryStep: s.EveryStep})
	}
	return Batch{Cases: InTurns(cases)}, nil
}

// Note implements [Proposer].
func (*Scenario) Note(*evidence.Evidence) {}

// Cover implements [Proposer].
func (*Scenario) Cover(*report.Report) {}

func whyNoWrites(r *played.Run) error {
	const nothing = "there is nothing to disturb, so a search would show nothing: the operator has changed nothing"
	others := sets.New[string]()
	for _, record := range r.Records {
		if record.Request != nil && record.Request.IsWrite() && record.Actor.Role == history.Operator && !r.ByOperator(record) {
			others.Insert(record.Actor.Name)
		}
	}
	if len(others) > 0 {
		return fmt.Errorf("%s, while %s has written; if that is a second copy of it, stop that first", nothing, kube.Enumerate(sets.List(others)))
	}
	return fmt.Errorf("%s in the undisturbed runs; do the steps give it work, and do its clients come from the manager's config or from testhook.Adopt?%s",
		nothing, r.RefusedRequests())
}
