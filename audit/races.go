package audit

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/races"
)

// raceCases has Explore's plans, for a creation followed by a change, and for a deletion.
func (s *subject) raceCases(ctx context.Context, lab *search.Lab) (cases []search.Case, _ error) {
	if s.replay != "" && !strings.HasPrefix(s.replay, s.Name+": race") || !s.isFirst(s.GetKind(), "races") {
		return nil, nil
	}
	if len(s.restless) > 0 || s.waiting {
		s.coverage.say("The races of %s were not tried, since it does not come to rest.", s.Name)
		return nil, nil
	}
	var changes []raced
	for _, v := range s.edits {
		if s.unready {
			break // how much of a change is carried out would depend on when it comes
		}
		direct := &search.Baseline{Name: "when created so", Script: s.script(v.object)}
		changes = append(changes, raced{s.script(s.Unstructured, s.step(v.Name, change(s.Unstructured, v.object))), direct})
	}
	seen := sets.New[string]()
	for _, part := range []struct {
		name string
		// The first script that works undisturbed is used.
		scripts []raced
	}{
		{"race", append(changes, raced{script: s.script(s.Unstructured)})},
		{"race on deletion", []raced{{script: s.script(s.Unstructured, s.deleteStep())}}},
	} {
		prefix := s.Name + ": " + part.name + ": "
		plans, err := s.plansOf(ctx, lab, prefix, part.scripts)
		if errors.Is(err, races.ErrUnsound) {
			s.coverage.say("Some races of %s were not tried: %s.", s.Name, story.OneLine(err.Error(), 200))
		} else if err != nil && !errors.Is(err, races.ErrNoPlans) {
			return nil, err
		}
		for _, c := range plans {
			// Both parts begin with the creation.
			if plan := strings.TrimPrefix(c.Name, prefix); !seen.Has(plan) {
				seen.Insert(plan)
				cases = append(cases, c)
			}
		}
	}
	cases = search.InTurns(cases)
	var chosen []search.Case
	for i, c := range cases {
		c.Kind = "races"
		if i < max(1, s.limit/2) || s.isAccepted(c.Name) {
			chosen = append(chosen, c)
		} else {
			s.coverage.leaveOut(c.Name)
		}
	}
	return chosen, nil
}

// raced is a script to disturb.
type raced struct {
	script search.Script
	// direct creates the spec to which the script changes the sample. It is nil without a change.
	direct *search.Baseline
}

func (s *subject) plansOf(ctx context.Context, lab *search.Lab, prefix string, scripts []raced) (cases []search.Case, err error) {
	for _, r := range scripts {
		for i := range r.script.Steps {
			r.script.Steps[i].Wait = nil // a reconcile that keeps failing is a finding here
		}
		cases, err = (&races.Check{Prefix: prefix, Script: r.script}).Cases(ctx, lab)
		if errors.Is(err, races.ErrUnsound) {
			continue
		}
		for i := 0; r.direct != nil && i < len(cases); i++ {
			cases[i] = s.sparingOtherRoutes(cases[i], r.direct)
		}
		break
	}
	return cases, err
}

// sparingOtherRoutes leaves to the check of two routes what differs only because the operator has got to the changed spec sooner.
func (s *subject) sparingOtherRoutes(c search.Case, direct *search.Baseline) search.Case {
	try := c.Try
	c.Try = func(ctx context.Context, lab *search.Lab) (search.Outcome, error) {
		outcome, err := try(ctx, lab)
		r := outcome.Run
		if err != nil || !slices.ContainsFunc(outcome.Differences, isFinding) || !r.IsSound() {
			return outcome, err
		}
		outcome.Differences = slices.DeleteFunc(outcome.Differences, func(d search.Difference) bool {
			// A marker that is missing may be a restart that was lost.
			return s.isStalledRollout(d) || bookkeeping.MatchString(d.Field.Path) && d.Field.Before != nil && d.Field.After != nil
		})
		for i, d := range outcome.Differences {
			if d.Grade == search.Wrong && d.Field.Path != "" && isInRunningWork(d) {
				outcome.Differences[i] = *note(&d, workIsLeft)
			}
		}
		if len(s.children(r, s.createStep())) > 0 {
			return outcome, nil
		}
		runs, err := lab.Learn(ctx, direct, 1)
		if err != nil || !runs[0].IsSound() {
			return outcome, err
		}
		unlike := lab.Compare(direct, r, search.Comparison{OtherRoute: true})
		outcome.Differences = slices.DeleteFunc(outcome.Differences, func(d search.Difference) bool {
			return d.Grade == search.Wrong && !slices.ContainsFunc(unlike, func(e search.Difference) bool { return e.Key == d.Key })
		})
		return outcome, nil
	}
	return c
}
