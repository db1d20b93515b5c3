package propose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// surveyVariant surveys another form of a sample. It returns nil if that cannot be judged, which is no reason against the sample itself.
func (a *Audit) surveyVariant(ctx context.Context, b Bench, source Source) (*subject, error) {
	s, err := a.survey(ctx, b, source)
	if errors.As(err, new(obstacle)) {
		return nil, nil
	}
	return s, err
}

// surveyLighter tries a found sample that has many pods with lower counts, since each pod slows every run.
// It returns nil unless the operator does as well with that.
func (a *Audit) surveyLighter(ctx context.Context, b Bench, source Source, x evidence.Exhibit) (*subject, error) {
	const manyPods = 5
	step, fewer := x.Case.Sample.CreateStep(), vary.Fewer(source.Object.Content)
	if !source.Found || fewer == nil || !x.Run.IsSound() || x.Run.End().CountCreated("pods") < manyPods {
		return nil, nil
	}
	source.Object.Content = fewer
	s, err := a.surveyVariant(ctx, b, source)
	if s == nil || err != nil {
		return nil, err
	}
	if !s.plain.Run.IsSound() || s.plain.HasTrouble(s.CreateStep()) && !x.HasTrouble(step) || !s.plain.HasWorkloads() || s.plain.Unready() != "" && x.Unready() == "" {
		return nil, nil
	}
	a.Say("The counts of %s were lowered to two, so that it has fewer pods.", s.Name)
	return s, nil
}

// surveyPlainer tries a found sample that fails or gets no child without one object of its spec, which may make the operator wait for what
// a test's cluster lacks. It returns nil unless the sample then gets more children.
func (a *Audit) surveyPlainer(ctx context.Context, b Bench, source Source, x evidence.Exhibit) (*subject, error) {
	const most = 8
	s := x.Case.Sample
	spec, _ := source.Object.Content["spec"].(map[string]any)
	p := s.Creating().Then()
	for _, name := range slices.Sorted(maps.Keys(spec)) {
		if _, isObject := spec[name].(map[string]any); isObject && len(p.Steps) < s.CreateStep()+most {
			step := s.Changing(plan.Edit{Change: vary.Change{Name: "leave out spec." + name, Field: "spec." + name}, Patch: fmt.Appendf(nil, `{"spec":{%q:null}}`, name)})
			step.Converges, step.MayBeRefused = false, true
			p = p.Then(step)
		}
	}
	if !source.Found || source.isPlainer || len(p.Steps) == s.CreateStep() || !x.Run.IsSound() || !isWaiting(x) && x.UnexplainedFailure() == "" {
		return nil, nil
	}
	tried, children := x.First(p), len(x.Children(s.CreateStep()))
	for step := s.CreateStep() + 1; tried.Run.Passed(step); step++ {
		if len(tried.Children(step)) <= children || tried.HasTrouble(step) && tried.OutOfReach(step) == "" {
			continue
		}
		before := source.Object.Content["spec"]
		source.Object, source.Pods, source.isPlainer = source.Object.With(p.Step(step).Edits...), "", true
		source.Needs = slices.DeleteFunc(slices.Clone(source.Needs), func(need plan.Object) bool {
			return samples.Mentions(before, need.Key().Name) && !samples.Mentions(source.Object.Content["spec"], need.Key().Name)
		})
		plainer, err := a.surveyVariant(ctx, b, source)
		if plainer == nil || err != nil || len(plainer.plain.Children(plainer.CreateStep())) <= children {
			return nil, err
		}
		a.Say("%s was audited without %s, since the operator does not get on with that: %.200s.", s.Name, p.Step(step).Edits[0].Field, cmp.Or(x.UnexplainedFailure(), "it waits"))
		return plainer, nil
	}
	return nil, nil
}

// isWaiting reports whether the operator has made nothing for the sample, and has failed or asked to look at it again.
func isWaiting(x evidence.Exhibit) bool {
	s := x.Case.Sample
	return len(x.Children(s.CreateStep())) == 0 && slices.ContainsFunc(x.Run.Outcomes(s.CreateStep()), func(o facts.Outcome) bool {
		return path.Base(o.Key) == s.Object.Key().Name && (o.Error != "" || o.RequeueAfter > 0)
	})
}
