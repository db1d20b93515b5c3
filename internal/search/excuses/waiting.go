package excuses

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// The excuses for an operator that rightly waits.
var (
	PodsPending = &Excuse{
		Name: "pods-pending", Rules: routesAnd(rules.StatusNotRecovered, rules.GenerationBehind, rules.ReconcileFails, rules.NeverSettles, rules.DeletionStuck, rules.UpdateNeverEnds),
		Applies: when(awaitsPods),
		Doc:     "Some pods cannot start, so a rollout or a finalizer rightly waits. A change back to a spec whose pods do start must still reach the pod template and the data.",
		Reason:  "some changes are not carried out while pods cannot start",
	}
	NotReady = &Excuse{
		Name: "not-ready", Applies: saying(awaitsReadiness),
		Rules: routesAnd(rules.StatusNotRecovered, rules.GenerationBehind, rules.FieldReachesNothing, rules.ChildLost, rules.PodsKeepOldValue),
		Doc: "Even the plain sample is not ready, fails, or leads to a dial that is refused. " +
			"Either no change has made the operator write that resource, or it has updated or made another child of that kind first.",
		Reason: "some changes are not carried out while the sample is not ready",
	}
	Paused = &Excuse{
		Name: "paused", Applies: when(isPaused), Rules: routesAnd(rules.GenerationBehind, rules.ReferenceDangles),
		Doc:    "With that spec the operator makes no child at all, or no longer follows a change that it follows otherwise.",
		Reason: "some specs pause the operator",
	}
)

func awaitsPods(f rules.Finding) bool {
	s := f.Case.Sample
	if f.Rule == rules.DeletionStuck {
		// A finalizer may need a pod that runs. It does not if the plain sample goes without one.
		return s.Pods == plan.PodsHeld && hasPending(f.Exhibit, f.Step) && f.First(s.Creating().Then(s.Deleting())).Sample(s.CreateStep()+1) != nil
	}
	if s.Pods == plan.PodsHeld || hasPending(f.Plain(), s.CreateStep()) {
		return f.Rule == rules.ReconcileFails && f.Plain().HasWorkloads()
	}
	path := f.Difference.Field.Path
	followsSpec := objdiff.Within(path, "spec.template") || objdiff.Within(path, "data")
	return hasPending(f.Exhibit, f.Step) && !followsSpec || hasPending(f.First(s.Direct(f.EditsAt(f.Step)...)), s.CreateStep())
}

// hasPending reports whether a pod has not started after a step, or has not even been admitted, as for a PriorityClass that does not exist.
func hasPending(x evidence.Exhibit, step int) bool {
	state := x.Run.State(step)
	for key, object := range state.Live() {
		wanted, _, _ := unstructured.NestedInt64(object.Object, "spec", "replicas")
		made, isCounted := facts.Status(object)["replicas"].(int64)
		if facts.IsWorkload(key.Resource) && facts.Status(object)["observedGeneration"] != nil && isCounted && made < wanted {
			return true
		}
	}
	return len(state.Pods(facts.IsPending)) > 0
}

func awaitsReadiness(f rules.Finding) string {
	why := f.Unready()
	if why == "" || !slices.Contains(routes, f.Rule) || awaitsItsTurn(f) || awaitsSuccessor(f) {
		return why
	}
	writesResource := func(x evidence.Exhibit) bool {
		for step := range x.Run.Steps {
			isOfResource := func(r *history.Record) bool { return r.Change.Resource == f.Object.Resource }
			if x.Plan.Step(step).Action == plan.Change && slices.ContainsFunc(x.ChildChanges(step), isOfResource) {
				return true
			}
		}
		return false
	}
	if slices.ContainsFunc(f.Plans(), func(p plan.Plan) bool { return writesResource(f.First(p)) }) {
		return ""
	}
	if _, working, found := f.WorkingEdit(); found && writesResource(working) {
		return ""
	}
	return why
}

// awaitsItsTurn reports whether a rollout of the finding's field has stopped halfway. The operator has then changed that field of one child,
// and has left alone either the finding's own, or one that is numbered like the changed one.
func awaitsItsTurn(f rules.Finding) bool {
	isSameField := func(field objdiff.Field) bool { return field.Path == f.Difference.Field.Path }
	for step := f.Case.Sample.CreateStep() + 1; step <= f.Step; step++ {
		changed, series := sets.New[history.Object](), sets.New[compare.ID]()
		for _, r := range f.ChildChanges(step) {
			if r.Change.Resource == f.Object.Resource && slices.ContainsFunc(played.Fields(r.Change), isSameField) {
				changed.Insert(r.Change.Object)
				series.Insert(f.IDOf(r.Change.Object).Series())
			}
		}
		isPassedBy := func(key history.Object) bool { return !changed.Has(key) && series.Has(f.IDOf(key).Series()) }
		if len(changed) > 0 && step == f.Step && f.Focus == 0 || slices.ContainsFunc(f.Children(step-1), isPassedBy) {
			return true
		}
	}
	return false
}

// awaitsSuccessor reports whether a workload is left over from a blue-green rollout. The case's edits then give a new object
// another workload of that kind in place of one that the sample has, and not only one more or one fewer.
func awaitsSuccessor(f rules.Finding) bool {
	if f.Rule != rules.ChildLeftOver || !facts.IsWorkload(f.Object.Resource) {
		return false
	}
	s, kinds := f.Case.Sample, sets.New[compare.Kind]()
	for _, d := range f.First(s.Direct(f.Case.Edits...)).Compare(s.CreateStep(), s.Creating(), s.CreateStep()) {
		if d.ID.Resource == f.Object.Resource {
			kinds.Insert(d.Kind)
		}
	}
	return kinds.HasAll(compare.Missing, compare.Extra)
}

func isPaused(f rules.Finding) bool {
	s, edits := f.Case.Sample, f.EditsAt(f.Step)
	if len(edits) == 0 || len(f.ChildChanges(f.Step)) > 0 && f.Step > s.CreateStep() {
		return false
	}
	if len(f.First(s.Direct(edits...)).Children(s.CreateStep())) == 0 {
		return true
	}
	working, _, found := f.WorkingEdit()
	overlaps := func(e plan.Edit) bool {
		return objdiff.Within(e.Field, working.Field) || objdiff.Within(working.Field, e.Field)
	}
	if !found || slices.ContainsFunc(edits, overlaps) {
		return false
	}
	both := append(slices.Clone(edits), working)
	probe := f.First(s.Creating().Then(s.Changing(edits...), s.Changing(both...)))
	if last := len(probe.Plan.Steps); !probe.Run.Passed(last) || len(probe.ChildChanges(last)) > 0 {
		return false
	}
	// The spec may merely have switched off the one child that the further change is about.
	return slices.ContainsFunc(f.First(s.Direct(both...)).Compare(s.CreateStep(), s.Direct(edits...), s.CreateStep()), func(d compare.Difference) bool {
		return evidence.KeyOf(d.ID) != s.Object.Key()
	})
}
