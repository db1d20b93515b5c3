// Package evidence holds the runs by which one case is judged, and answers the questions that rules and excuses ask of them.
//
// A question may need a run that has not been played, such as an experiment. A search plays that on demand.
// Saved evidence has all the runs that were asked for, and so can be judged again without a cluster.
package evidence

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// UsualRuns is how often a plan that many cases compare with is played at least, to learn what differs by chance.
const UsualRuns = 3

// Evidence is a case with its runs. It is not safe for concurrent use.
type Evidence struct {
	Case plan.Case
	// Masks and ExpectedErrors are the user's.
	Masks          []compare.Mask `json:",omitempty"`
	ExpectedErrors []string       `json:",omitempty"`
	// Replayed is set if the user has asked for this one case.
	Replayed bool `json:",omitempty"`
	// Runs has those of each plan, by the plan's text.
	Runs map[string][]*played.Run

	// Play returns the run with that index of a plan, or nil if it cannot be had. Loaded evidence has no such function.
	Play  func(plan.Plan, int) *played.Run `json:"-"`
	Hider secrets.Hider                    `json:"-"`
	// Missing has the plans that were asked for in vain.
	Missing []string `json:"-"`

	plans []plan.Plan
	known *compare.Knowledge
	// named counts the runs of each plan from which names have been learnt, and absorbed has the steps of runs that have taught what is chance.
	named    map[string]int
	absorbed sets.Set[stepOf]
	odd      map[*played.Run][]compare.Difference
}

type stepOf struct {
	run  *played.Run
	step int
}

// Exhibit is one run under judgement.
type Exhibit struct {
	*Evidence
	Plan plan.Plan
	Run  *played.Run
}

// Nth returns the run with an index of a plan. One that cannot be had counts as skipped.
func (e *Evidence) Nth(p plan.Plan, n int) Exhibit {
	key := p.String()
	for len(e.Runs[key]) <= n {
		var r *played.Run
		if e.Play != nil {
			r = e.Play(p, len(e.Runs[key]))
		}
		if r == nil {
			r, e.Missing = played.New(nil), append(e.Missing, key)
			r.Skipped = "it has not been played"
			return Exhibit{e, p, r}
		}
		if e.Runs == nil {
			e.Runs = map[string][]*played.Run{}
		}
		e.Runs[key] = append(e.Runs[key], r)
	}
	return Exhibit{e, p, e.Runs[key][n]}
}

// First returns the first run of a plan.
func (e *Evidence) First(p plan.Plan) Exhibit { return e.Nth(p, 0) }

// Plain returns the first run that creates the sample as it is.
func (e *Evidence) Plain() Exhibit { return e.First(e.Case.Sample.Creating()) }

// Plans returns those whose runs are judged. A varied sample is created so, changed back, and changed again.
// It is also reached from a fresh sample if that could show more, or tell a finding in fewer steps.
func (e *Evidence) Plans() []plan.Plan {
	if len(e.Case.Edits) == 0 {
		return []plan.Plan{e.Case.Plan}
	}
	if e.plans != nil {
		return e.plans
	}
	direct, created := e.First(e.Case.Sample.Direct(e.Case.Edits...)), e.Case.Sample.CreateStep()
	e.plans = []plan.Plan{direct.Plan}
	if len(e.Case.Parts) == 0 && direct.Run.Passed(created) && (e.HasEffect() || direct.HasNewTrouble(created)) {
		// A sample whose work is over follows no change, by whatever route.
		if !facts.HasFinished(e.Plain().Sample(created)) && !direct.hasGoneBothWays() {
			e.plans = append(e.plans, e.Case.Plan)
		}
		e.plans = append(e.plans, direct.branchOut()...)
	}
	return e.plans
}

// hasGoneBothWays reports whether a direct run has kept nothing of its edits when they were taken back, and has then followed them again.
func (x Exhibit) hasGoneBothWays() bool {
	s, again := x.Case.Sample, len(x.Plan.Steps)
	if !x.Run.Passed(again) || slices.ContainsFunc([]int{s.CreateStep(), again - 1, again}, x.HasNewTrouble) {
		return false
	}
	differences := func(step int, baseline plan.Plan) sets.Set[string] {
		keys := sets.New[string]()
		for _, d := range x.Compare(step, baseline, s.CreateStep()) {
			keys.Insert(d.Key())
		}
		return keys
	}
	// What differs from both creations only records that there has been a change.
	records := differences(again-1, s.Creating())
	return differences(again-1, x.Plan).IsSuperset(records) && records.IsSuperset(differences(again, x.Plan))
}

// IsSuperseded reports whether a step makes the case's edits for a second time, although a shorter plan of the case makes them too.
func (x Exhibit) IsSuperseded(step int) bool {
	isAgain := len(x.Case.Edits) > 0 && x.Plan.Step(step-1).Action == plan.Change && len(x.Plan.Step(step).Edits) > 0
	return isAgain && slices.ContainsFunc(x.Plans(), func(p plan.Plan) bool { return p.String() == x.Case.Plan.String() })
}

// branchOut makes a starting point of a varied sample that leads to new reads, or gets a new kind of child. Its plan fails
// those reads, lets a new autoscaler work, deletes one child of each new kind, and then deletes the sample.
func (x Exhibit) branchOut() []plan.Plan {
	s := x.Case.Sample
	if len(x.Case.Edits) > 1 || x.HasNewTrouble(s.CreateStep()) {
		return nil
	}
	start, known := s.Creating(x.Case.Edits...), sets.New("namespaces")
	for _, key := range x.Plain().Children(s.CreateStep()) {
		known.Insert(key.Resource)
	}
	p := start.Then(x.newReads()...)
	if !known.Has(facts.Autoscalers) && x.Run.State(s.CreateStep()).CountCreated(facts.Autoscalers) > 0 {
		p = p.Then(s.Autoscaling())
	}
	for _, key := range x.Children(s.CreateStep()) {
		if !known.Has(key.Resource) {
			known.Insert(key.Resource)
			p = p.Then(plan.Damaging(plan.Delete, "delete", x.Names().PlainText(key.String()))...)
		}
	}
	if len(p.Steps) == len(start.Steps) {
		return nil
	}
	return []plan.Plan{p.Then(s.Deleting())}
}

// HasEffect reports whether the sample, created with the case's edits, gets other children or another status.
func (e *Evidence) HasEffect() bool {
	s := e.Case.Sample
	differences := e.First(s.Direct(e.Case.Edits...)).Compare(s.CreateStep(), s.Creating(), s.CreateStep())
	return slices.ContainsFunc(differences, func(d compare.Difference) bool {
		return KeyOf(d.ID) != s.Object.Key() || objdiff.Within(d.Field.Path, "status")
	})
}

// Effects returns the keys of the differences between the children after a step, and those after the run's own creation of the sample.
func (x Exhibit) Effects(step int) sets.Set[string] {
	s, keys := x.Case.Sample, sets.New[string]()
	for _, d := range x.Known().Compare(x.Run.State(s.CreateStep()), x.Run.State(step)) {
		if KeyOf(d.ID) != s.Object.Key() && !objdiff.Within(d.Field.Path, "status") {
			keys.Insert(d.Key())
		}
	}
	return keys
}

// KeyOf returns the key of an object that has the same name in every run.
func KeyOf(id compare.ID) history.Object {
	return history.Object{Resource: id.Resource, Namespace: id.Namespace, Name: id.Name}
}

// Known returns what the runs so far have shown of random names and values.
func (e *Evidence) Known() *compare.Knowledge {
	if e.known == nil {
		e.known, e.named, e.absorbed = compare.NewKnowledge(e.Masks), map[string]int{}, sets.New[stepOf]()
		e.odd = map[*played.Run][]compare.Difference{}
		if s := e.Case.Sample; s != nil {
			e.known.Mask(compare.Mask{Resource: facts.Revisions})
			e.Baseline(s.Creating(), s.CreateStep())
		}
	}
	for _, key := range slices.Sorted(maps.Keys(e.Runs)) {
		for runs := e.Runs[key]; e.named[key] < len(runs); e.named[key]++ {
			r := runs[e.named[key]]
			e.known.LearnRestless(r.Restless)
			if r != runs[0] {
				e.known.LearnNames(runs[0].End(), r.End())
			}
		}
	}
	return e.known
}

// Baseline returns the runs of a plan that have got through a step, and learns from them what differs by chance at that step.
func (e *Evidence) Baseline(p plan.Plan, step int) []*played.Run {
	for n := range UsualRuns {
		if !e.Nth(p, n).Run.IsSound() || !p.Shared {
			break
		}
	}
	known := e.Known()
	runs := slices.Clone(e.Runs[p.String()])
	if short := p.Through(step).String(); short != p.String() {
		runs = append(runs, e.Runs[short]...)
	}
	runs = slices.DeleteFunc(runs, func(r *played.Run) bool { return !r.Passed(step) })
	for _, r := range runs {
		if at := (stepOf{r, step}); r != runs[0] && !e.absorbed.Has(at) {
			e.absorbed.Insert(at)
			e.odd[r] = append(e.odd[r], known.Absorb(runs[0].State(step), r.State(step))...)
		}
	}
	return runs
}

// Oddities returns the objects that the run, as a baseline, has had and its plan's first run has not, or the other way round.
func (x Exhibit) Oddities() []compare.Difference {
	x.Baseline(x.Plan, len(x.Plan.Steps))
	return x.odd[x.Run]
}

// Compare returns how the state after a step differs from that of a baseline after one of its own, without what is masked or chance.
func (x Exhibit) Compare(step int, baseline plan.Plan, itsStep int) []compare.Difference {
	runs := x.Baseline(baseline, itsStep)
	if len(runs) == 0 {
		return nil
	}
	return x.Known().Compare(runs[0].State(itsStep), x.Run.State(step))
}

// Names returns the generated and drawn names of the run.
func (x Exhibit) Names() compare.Names { return x.Known().Names(x.Run.End()) }

// IDOf returns what stands for an object of the run in every run.
func (x Exhibit) IDOf(key history.Object) compare.ID {
	return x.Names().Identify(key, cmp.Or(x.Run.End().Objects[key], &facts.Object{}))
}

// PlainText returns a text as it is in every run: without generated and drawn names, UIDs, times and the values of Secrets.
func (x Exhibit) PlainText(text string) string { return x.Names().PlainText(x.Hider.Hide(text)) }

// KindOf returns the kind of a resource, if one of the runs has shown it, and otherwise the resource.
func (e *Evidence) KindOf(resource string) string {
	for _, runs := range e.Runs {
		for step := range runs[0].Steps {
			for key, o := range runs[0].State(step).Objects {
				if object := cmp.Or(o.Now, o.Initial); key.Resource == resource && object != nil && object.GetKind() != "" {
					return object.GetKind()
				}
			}
		}
	}
	return resource
}
