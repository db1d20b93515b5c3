package audit

import (
	"context"
	"errors"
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
	var changes []search.Script
	for _, v := range s.edits {
		changes = append(changes, s.script(s.Unstructured, s.step(v.Name, change(s.Unstructured, v.object))))
	}
	seen := sets.New[string]()
	for _, part := range []struct {
		name string
		// The first script that works undisturbed is used.
		scripts []search.Script
	}{
		{"race", append(changes, s.script(s.Unstructured))},
		{"race on deletion", []search.Script{s.script(s.Unstructured, s.deleteStep())}},
	} {
		prefix := s.Name + ": " + part.name + ": "
		plans, err := plansOf(ctx, lab, prefix, part.scripts)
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

func plansOf(ctx context.Context, lab *search.Lab, prefix string, scripts []search.Script) (cases []search.Case, err error) {
	for _, script := range scripts {
		for i := range script.Steps {
			script.Steps[i].Wait = nil // a reconcile that keeps failing is a finding here
		}
		cases, err = (&races.Check{Prefix: prefix, Script: script}).Cases(ctx, lab)
		if !errors.Is(err, races.ErrUnsound) {
			break
		}
	}
	return cases, err
}
