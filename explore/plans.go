package explore

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// plansFor returns the plans that every one of the undisturbed runs gives.
func plansFor(runs []*record, withOlderState bool) []plan {
	plans := runs[0].plans(withOlderState)
	for _, other := range runs[1:] {
		theirs := sets.New(other.plans(withOlderState)...)
		plans = slices.DeleteFunc(plans, func(p plan) bool { return !theirs.Has(p) })
	}
	slices.SortStableFunc(plans, func(a, b plan) int { return slices.Index(disturbances, a.kind) - slices.Index(disturbances, b.kind) })
	return plans
}

// plans gives a fixed number for each write that changed something, and for each step and watched resource.
func (r *record) plans(withOlderState bool) (plans []plan) {
	last := len(r.steps) - 1
	for _, w := range r.writes {
		if !w.changed {
			continue
		}
		kinds := []disturbance{crash, refusal, lostReply}
		if w.versioned {
			kinds = append(kinds, conflict)
		}
		if r.canHold(w.step) && r.steps[w.step].watchedAfter.Has(w.resource()) {
			kinds = append(kinds, lostWithEvents)
		}
		for _, kind := range kinds {
			plans = append(plans, plan{kind: kind, target: w.target})
		}
		// An older state does harm where it makes the operator repeat a deletion.
		for after := w.step + 1; withOlderState && w.isDeletion() && after <= last; after++ {
			plans = append(plans, plan{kind: olderState, target: w.target, to: after})
		}
	}
	for n := 1; n <= last; n++ {
		if r.canHold(n) {
			plans = append(plans, r.holdPlans(n)...)
		}
	}
	return plans
}

// canHold is false for the operator's start, which waits for its caches, and for a step that fast-forwards, which settles.
func (r *record) canHold(n int) bool { return n > 0 && n < len(r.steps) && !r.steps[n].movedClock }

func (r *record) holdPlans(n int) (plans []plan) {
	s := r.steps[n]
	for _, resource := range sets.List(s.changed) {
		// If the step writes nothing else, holding this resource from the start only postpones the step.
		fromTheStart := r.steps[n-1].watchedAfter.Has(resource) && !s.wrote.Equal(sets.New(resource))
		if fromTheStart {
			plans = append(plans, plan{kind: lag, resource: resource, from: n, to: n})
		}
		writesIt := slices.ContainsFunc(r.writes, func(w *write) bool { return w.step == n && w.changed && w.resource() == resource })
		if writesIt && (!fromTheStart || s.wrote.Has(resource)) {
			plans = append(plans, plan{kind: lagOwnWrites, resource: resource, from: n, to: n})
		}
	}
	if s.writes > 1 {
		plans = append(plans, plan{kind: missed, from: n, to: n})
	}
	if r.canHold(n + 1) {
		plans = append(plans, plan{kind: missed, from: n, to: n + 1})
	}
	return plans
}
