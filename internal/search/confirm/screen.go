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
func sift(q *Inquiry) []plan.Case {
	q.Known() // a step that looks for its target needs that, and cannot play a baseline in the middle of its run
	if len(q.Case.Edits) == 0 {
		return siftSweep(q.First(q.Case.Plan))
	}
	parts, created := q.Case.Parts, q.Case.Sample.CreateStep()
	// One edit can keep the operator from getting to the others.
	direct := q.First(q.Case.Sample.Direct(q.Case.Edits...))
	isHeldUp := !direct.Run.IsSound() || direct.HasNewTrouble(created) || direct.Objection(created) != "" ||
		len(direct.Children(created)) < len(q.Plain().Children(created))
	if !isHeldUp && !slices.ContainsFunc(Sightings(q.Evidence), func(seen *Sighting) bool { return seen.Excuse == nil }) {
		return nil
	}
	if len(parts) <= 3 {
		return parts
	}
	return []plan.Case{plan.Bundle(parts[:len(parts)/2]), plan.Bundle(parts[len(parts)/2:])}
}

// siftSweep returns each part that is the first to show some sign, and a further sweep for those that the run has not got to in good order.
// A sweep has no sample that was created with a change, so the changes without a sign go into bundles.
func siftSweep(x evidence.Exhibit) (next []plan.Case) {
	created, turns := x.Case.Sample.CreateStep(), x.Case.Turns()
	if !x.Run.Passed(created) {
		return x.Case.Parts
	}
	broken := map[int][]string{}
	for _, f := range rules.Judge(x) {
		broken[f.Step] = append(broken[f.Step], f.ID())
	}
	// An edit that the operator follows would carry along one that it ignores, so the two kinds are kept apart.
	var followed, ignored []plan.Case
	seen := sets.New[string]()
	for i, turn := range turns {
		if !x.Run.Passed(turn.To) || x.HasNewTrouble(turn.To) {
			if next = append(next, turn.Case); i+1 < len(turns) {
				next = append(next, plan.Sweep(x.Case.Parts[i+1:], x.Plan.Pods))
			}
			break
		}
		signs := signsOf(x, turn, broken)
		switch {
		case !seen.HasAll(signs...):
			next = append(next, turn.Case)
		case len(turn.Edits) != 1 || len(signs) > 0 && x.HasNewTrouble(turn.From):
		case len(x.ChildChanges(turn.From)) > 0:
			followed = append(followed, turn.Case)
		default:
			ignored = append(ignored, turn.Case)
		}
		seen.Insert(signs...)
	}
	return slices.Concat(next, plan.Bundles(ignored), plan.Bundles(followed))
}

// signsOf returns the reasons for which a part of a sweep needs a run of its own. Parts with equal signs would show the same there.
// broken has the identities of what the rules have found, by step.
func signsOf(x evidence.Exhibit, turn plan.Turn, broken map[int][]string) (signs []string) {
	changes := x.ChildChanges(turn.From)
	if len(turn.Edits) == 0 {
		isRepair := func(r *history.Record) bool { return r.Change.Object == x.Run.Steps[turn.From].Target }
		if !slices.ContainsFunc(changes, isRepair) {
			signs = append(signs, turn.Name)
		}
		return append(signs, broken[turn.From]...)
	}
	edit := turn.Edits[0]
	for _, id := range broken[turn.From] {
		signs = append(signs, fmt.Sprint(id, edit.Guess, edit.Degenerate)) // these decide whether it is excused
	}
	if len(signs) == 0 && (x.HasNewTrouble(turn.From) || edit.ForKubernetes && len(changes) == 0) {
		signs = append(signs, edit.Field)
	}
	for _, r := range changes {
		if c := r.Change; (len(c.Before) == 0 || len(c.After) == 0) && c.Resource != facts.Revisions {
			signs = append(signs, fmt.Sprint(x.IDOf(c.Object).Series(), len(c.Before) == 0))
		}
	}
	return append(signs, broken[turn.To]...)
}
