package confirm

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// sift plays a screen, and returns the cases that have to follow it.
func (x *Examiner) sift(q *Inquiry) []plan.Case {
	q.Known() // a step that looks for its target needs that, and cannot play a baseline in the middle of its run
	if len(q.Case.Edits) == 0 {
		if q.Case.Varies() && followsWithoutPods(q.Evidence) {
			q.Case.Plan.Pods = plan.PodsHeld // which spares each change a rollout
		}
		return siftSweep(q.First(q.Case.Plan), x.hasAll)
	}
	parts, created := q.Case.Parts, q.Case.Sample.CreateStep()
	// One edit can keep the operator from getting to the others.
	direct := q.First(q.Case.Sample.Direct(q.Case.Edits...))
	isHeldUp := !direct.Run.Passed(created) || direct.HasNewTrouble(created) || direct.Objection(created) != "" ||
		len(direct.Children(created)) < len(q.Plain().Children(created))
	if isNew := func(seen *Sighting) bool { return seen.Excuse == nil && !x.HasFinding(seen) }; !isHeldUp && !slices.ContainsFunc(Sightings(q.Evidence), isNew) {
		return nil
	}
	promise := plan.UsualPromise
	if isHeldUp && direct.Run.IsSound() {
		promise = plan.LowPromise // that is mostly for a made-up value
	}
	if len(parts) <= 3 {
		return promising(promise, parts...)
	}
	return promising(promise, plan.Bundle(parts[:len(parts)/2]), plan.Bundle(parts[len(parts)/2:]))
}

// hasAll reports whether there are some findings, and other cases have confirmed each.
func (x *Examiner) hasAll(findings []rules.Finding) bool {
	return len(findings) > 0 && !slices.ContainsFunc(findings, func(f rules.Finding) bool { return !x.HasFinding(&Sighting{ID: f.ID()}) })
}

// followsWithoutPods reports whether the operator makes and updates the sample's workloads even if no pod ever starts.
func followsWithoutPods(e *evidence.Evidence) bool {
	const tries = 5
	s := e.Case.Sample
	if s.Pods == plan.PodsHeld || !e.Plain().HasWorkloads() {
		return false
	}
	p, created := s.CreatingWith(plan.PodsHeld), s.CreateStep()
	for _, edit := range s.Ordinary[:min(len(s.Ordinary), tries)] {
		p = p.Then(s.Changing(edit))
	}
	p.Shared = true
	x, updates := e.First(p), 0
	for step := created + 1; x.Run.Passed(step); step++ {
		if slices.ContainsFunc(x.ChildChanges(step), func(r *history.Record) bool { return facts.IsWorkload(r.Change.Resource) }) {
			updates++
		}
	}
	// The first update shows little, since an operator may wait only for a rollout that it has begun.
	return updates > 1 && !x.HasNewTrouble(created) && len(x.Children(created)) >= len(e.Plain().Children(created))
}

// siftSweep returns each part that is the first to show some sign, and a further sweep for those that the run has not got to in good order.
// A sweep has no sample that was created with a change, so the changes without a sign go into bundles.
// A part that only shows what areKnown already needs no run of its own.
func siftSweep(x evidence.Exhibit, areKnown func([]rules.Finding) bool) (next []plan.Case) {
	created := x.Case.Sample.CreateStep()
	if !x.Run.Passed(created) {
		return x.Case.Parts
	}
	// The run is in good order up to sound. A trouble that lasts to its end hides whatever comes later.
	sound := x.Run.Last()
	for sound > created && (!x.Run.Passed(sound) || x.Run.IsSound() && x.HasNewTrouble(sound)) {
		sound--
	}
	broken := map[int][]rules.Finding{}
	for _, f := range rules.Judge(x) {
		broken[f.Step] = append(broken[f.Step], f)
	}
	for step, part := range x.Case.Turns() {
		if len(part.Edits) > 0 && x.Run.Passed(step) && x.HasNewTrouble(step) {
			broken[step] = rules.Troubles(x, step)
		}
	}
	isExplained := areKnown(broken[sound+1])
	// An edit that the operator follows would carry along one that it ignores, so the two kinds are kept apart.
	var followed, ignored, later []plan.Case
	seen, lasting, before := sets.New[string](), sets.New[string](), sets.New[string]()
	if sound == len(x.Plan.Steps) && x.SetsSpec(sound) {
		lasting = x.Effects(sound)
	}
	for step, part := range x.Case.Turns() {
		if step > sound+1 {
			later = append(later, part)
			continue
		}
		if x.Run.Passed(step) && len(x.Run.Steps[step].Refusals) > 0 {
			ignored = append(ignored, part) // only a creation can show what it does
			continue
		}
		effects := x.Effects(step)
		news := effects.Difference(before)
		signs := append(signsOf(x, step, part, broken[step], len(news) > 0), sets.List(news.Intersection(lasting))...)
		// What has put the run out of order may also be that the edit before it was taken back.
		isSuspect := step > sound || step == sound && x.SetsSpec(step) && len(effects) > 0 && x.Run.IsSound() && !isExplained
		switch {
		case len(part.Edits) > 0 && areKnown(broken[step]):
		case step > sound, len(broken[step]) > 0 && !seen.HasAll(signs...) && !slices.ContainsFunc(part.Edits, isDoubtful):
			next = append(next, promising(plan.HighPromise, part)...)
		case isSuspect || !seen.HasAll(signs...):
			next = append(next, part)
		case len(part.Edits) == 0 || len(signs) > 0:
		case lasting.IsSuperset(effects):
			ignored = append(ignored, part)
		default:
			followed = append(followed, part)
		}
		seen, before = seen.Insert(signs...), effects
	}
	if len(later) > 0 {
		next = append(next, plan.Sweep(later))
	}
	return slices.Concat(next, plan.Bundles(ignored), promising(plan.LowPromise, plan.Bundles(followed)...))
}

// promising returns copies of some cases that have a promise.
func promising(promise plan.Promise, cases ...plan.Case) []plan.Case {
	cases = slices.Clone(cases)
	for i := range cases {
		cases[i].Promise = promise
	}
	return cases
}

// isDoubtful reports whether trouble with an edit is likely to be excused.
func isDoubtful(edit plan.Edit) bool { return edit.Guess || edit.Degenerate }

// signsOf returns the reasons for which a part of a sweep needs a run of its own. Parts with equal signs would show the same there.
// broken has what the rules have found in its step.
func signsOf(x evidence.Exhibit, step int, part plan.Case, broken []rules.Finding, hasEffect bool) (signs []string) {
	if len(part.Edits) == 0 {
		// A child that not even the restart at the end puts right is none that the operator looks after.
		isRepair := func(r *history.Record) bool { return r.Change.Object == x.Run.Steps[step].Target }
		repaired := step
		for repaired <= x.Run.Last() && !slices.ContainsFunc(x.ChildChanges(repaired), isRepair) {
			repaired++
		}
		isLeftAlone := repaired > len(x.Plan.Steps) && x.Plan.Step(step).Action == plan.Garble
		if len(broken) > 0 || repaired > step && !isLeftAlone {
			return []string{part.Name}
		}
		return nil
	}
	edit := part.Edits[0]
	if (edit.ForKubernetes || len(edit.Beside) > 0) && !hasEffect && !x.HasNewTrouble(step) {
		signs = append(signs, edit.Field)
	}
	for _, f := range broken {
		signs = append(signs, fmt.Sprint(f.Object.Resource, f.Field, edit.Guess, edit.Degenerate)) // the last two decide whether it is excused
	}
	usual := sets.New(x.Children(x.Case.Sample.CreateStep())...)
	for key := range sets.New(x.Children(step)...).SymmetricDifference(usual) {
		if hadIt := x.Run.State(step-1).Get(key) != nil; hadIt == usual.Has(key) && key.Resource != "pods" {
			signs = append(signs, fmt.Sprint(x.IDOf(key).Series(), hadIt))
		}
	}
	return signs
}
