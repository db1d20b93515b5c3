// Package races is the check that disturbs a script at each place where a real cluster could.
//
// A plan is one disturbance at one place, and consists of faults of package fault. Each disturbance has a file of its own.
package races

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/search"
)

// Undisturbed is the name of the baseline, and firstRuns how often that is played before the first plan.
const (
	Undisturbed = "undisturbed"
	firstRuns   = 3
)

// The reasons for which [Check.Cases] has none.
var (
	ErrUnsound = errors.New("the scenario fails undisturbed")
	ErrNoPlans = errors.New("there is nothing to disturb, so a search would show nothing")
)

// Check proposes the plans of one script.
type Check struct {
	// Prefix begins the names of its cases.
	Prefix                string
	Script                search.Script
	EveryStep, OlderState bool

	baseline *search.Baseline
}

// Cases plays the script undisturbed, and returns each plan that one of those runs gives.
func (c *Check) Cases(ctx context.Context, lab *search.Lab) ([]search.Case, error) {
	c.baseline = &search.Baseline{Name: Undisturbed, Script: c.Script, EveryStep: c.EveryStep}
	runs, err := lab.Learn(ctx, c.baseline, firstRuns)
	if err != nil {
		return nil, fmt.Errorf("running the scenario undisturbed: %w", err)
	}
	if err := refuseUnsound(runs); err != nil {
		return nil, err
	}
	var surveys []*survey
	for _, r := range runs {
		surveys = append(surveys, newSurvey(r, lab.Names(r)))
	}
	if !lab.Replays() && !slices.ContainsFunc(surveys, func(s *survey) bool { return len(s.writes) > 0 }) {
		return nil, whyNoWrites(runs)
	}
	var cases []search.Case
	for _, d := range disturbances {
		if d == olderState && !c.OlderState {
			continue
		}
		for _, at := range likeliestFirst(d, surveys) {
			cases = append(cases, c.caseOf(plan{d, at}))
		}
	}
	return cases, nil
}

// Parse implements [search.Parser].
func (c *Check) Parse(name string) (search.Case, error) {
	text, ours := strings.CutPrefix(name, c.Prefix)
	p, err := parsePlan(text, len(c.Script.Steps))
	if err != nil || !ours {
		return search.Case{}, cmp.Or(err, fmt.Errorf("%q does not begin with %q", name, c.Prefix))
	}
	return c.caseOf(p), nil
}

func (c *Check) caseOf(p plan) search.Case {
	return search.Case{Name: c.Prefix + p.String(), Kind: p.words, Family: string(p.family), Try: func(ctx context.Context, lab *search.Lab) (search.Outcome, error) {
		return c.try(ctx, lab, p)
	}}
}

func refuseUnsound(runs []*search.Recording) error {
	last := runs[len(runs)-1]
	var texts []string
	for _, failure := range last.Failures {
		texts = append(texts, last.Story().Hide(failure.Text))
	}
	switch {
	case last.IsSound():
		return nil
	case errors.Is(last.Err, search.ErrDisagree):
		return fmt.Errorf("%w: the undisturbed runs disagree, so a disturbed one cannot be judged; make the scenario repeatable, or add a Mask to Ignore. In run %d: %s",
			ErrUnsound, len(runs), kube.Enumerate(texts))
	case last.Skipped:
		return fmt.Errorf("%w: %w", ErrUnsound, last.Err)
	}
	return fmt.Errorf("%w, in run %d: %s", ErrUnsound, len(runs), texts[0])
}

func whyNoWrites(runs []*search.Recording) error {
	others := sets.New[string]()
	for _, r := range runs {
		for _, record := range r.Records {
			if record.Request != nil && record.Request.IsWrite() && record.Actor.Role == history.Operator && !r.ByOperator(record) {
				others.Insert(record.Actor.Name)
			}
		}
	}
	if len(others) > 0 {
		return fmt.Errorf("%w: the operator has changed nothing, while %s has written; if that is a second copy of it, stop that first", ErrNoPlans, kube.Enumerate(sets.List(others)))
	}
	return fmt.Errorf("%w: the operator has changed nothing in the undisturbed runs; do the steps give it work, and do its clients come from the manager's config or from testhook.Adopt?", ErrNoPlans)
}
