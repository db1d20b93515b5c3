package rules

import (
	"fmt"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// The rules that a spec leads to the same children by every route: whether the object was created so, changed to it, or created again.
var (
	ChildMissing = &Rule{
		Name: "child-missing", Grade: Wrong, Judge: judgeRoute(compare.Missing),
		Doc:      "After a change or a second creation, a child is missing that an object gets if it is created so.",
		Expected: "A spec gets the same children by every route.",
		Remedy:   "Make sure of each child in every reconcile, and take neither the status nor the operator's memory as a sign that it exists.",
	}
	ChildLeftOver = &Rule{
		Name: "child-left-over", Grade: Wrong, Judge: judgeRoute(compare.Extra),
		Doc:      "After a change, a child stays that an object does not get if it is created so.",
		Expected: "A child goes when the spec no longer asks for it.",
		Remedy:   "List the children by their owner or a label, and delete those that the spec does not ask for.",
	}
	ChangeIgnored = &Rule{
		Name: "change-ignored", Grade: Wrong, Judge: judgeRoute(compare.Changed),
		Doc:      "After a change, a field of a child differs from what it is if the object is created so.",
		Expected: "A child follows each change of the spec, also one that takes something away.",
		Remedy:   "Set the field in every reconcile, and clear it when the spec has no value. Server-side apply does both.",
	}
)

// converges reports whether the state after a step can be compared with that of the direct route, which it returns.
func converges(x evidence.Exhibit, step int) (direct evidence.Exhibit, ok bool) {
	if !x.Plan.Step(step).Converges || x.HasNewTrouble(step) {
		return direct, false
	}
	direct, created := x.First(x.Case.Sample.Direct(x.EditsAt(step)...)), x.Case.Sample.CreateStep()
	now, wanted := x.Sample(step), direct.Sample(created)
	if now == nil || wanted == nil || !direct.Run.Passed(created) || direct.HasNewTrouble(created) {
		return direct, false
	}
	// The operator or a webhook may have made something else of one of the two specs, beyond a value that it draws for each object.
	id := x.IDOf(x.Case.Sample.Object.Key())
	return direct, !slices.ContainsFunc(objdiff.Changes(facts.Content(now), facts.Content(wanted)), func(f objdiff.Field) bool {
		return !compare.IsOnlyForm(f) && !x.Known().IsDrawn(id, f.Path)
	})
}

// isUntouchedInput reports whether the sample needs an object, and the operator has not changed that. Kubernetes may have, as when it binds a volume.
func isUntouchedInput(x evidence.Exhibit, key history.Object) bool {
	return slices.ContainsFunc(x.Case.Sample.Needs, func(need plan.Object) bool { return need.Key() == key }) &&
		!slices.ContainsFunc(x.Run.Own(x.Run.Records), func(r *history.Record) bool { return r.Request != nil && r.Request.Stored && r.Request.Object == key })
}

func judgeRoute(kind compare.Kind) func(evidence.Exhibit, int) []Finding {
	return func(x evidence.Exhibit, step int) (all []Finding) {
		direct, ok := converges(x, step)
		if !ok {
			return nil
		}
		s := x.Case.Sample
		differences := slices.DeleteFunc(x.Compare(step, direct.Plan, s.CreateStep()), func(d compare.Difference) bool {
			key := evidence.KeyOf(d.ID)
			return key == s.Object.Key() || objdiff.Within(d.Field.Path, "status") || isUntouchedInput(x, key) && isUntouchedInput(direct, key)
		})
		// A workload that differs explains which pods there are.
		if slices.ContainsFunc(differences, func(d compare.Difference) bool { return facts.IsWorkload(d.ID.Resource) && d.ID.Resource != "pods" }) {
			differences = slices.DeleteFunc(differences, func(d compare.Difference) bool { return d.ID.Resource == "pods" && d.Kind != compare.Changed })
		}
		// A child whose content differs explains an annotation that has a copy or a hash of that.
		others := slices.Clone(differences)
		differences = slices.DeleteFunc(differences, func(d compare.Difference) bool {
			return objdiff.Within(d.Field.Path, "metadata.annotations") && d.Field.Before != nil && d.Field.After != nil &&
				slices.ContainsFunc(others, func(other compare.Difference) bool { return other.ID == d.ID && isContent(other.Field) })
		})
		// An object that is missing or left over explains the fields that refer to it.
		onlyFields := !slices.ContainsFunc(differences, func(d compare.Difference) bool { return d.Kind != compare.Changed })
		for _, d := range differences {
			if d.Kind != kind && (d.Kind != compare.Unequal || kind != compare.Changed) {
				continue
			}
			f, child := differing(x, step, d, direct.Plan, s.CreateStep(), "when created so"), aKind(x, d.ID.Resource)
			switch {
			case kind == compare.Missing:
				f.Headline = child + " is not made " + occasion(x, step)
			case kind == compare.Extra:
				f.Headline = child + " stays when the spec no longer asks for it"
			case d.Field.Before == nil && IsLabelOrAnnotation(d.Field.Path):
				// One helper usually merges these into all children.
				f.Headline, f.Cause = "labels or annotations that are taken out of the spec stay on "+child, "metadata stays"
			case objdiff.Within(d.Field.Path, "metadata.ownerReferences"):
				f.Headline, f.Cause = fmt.Sprintf("%s has the wrong owner %s", child, occasion(x, step)), "wrong owner"
			case f.Focus == 0:
				f.Headline, f.Cause = fmt.Sprintf("%s is not updated, and keeps its old %s", child, short(f.Field)), "no update of "+x.WithoutName(d.ID.Series().String())
			default:
				f.Headline = fmt.Sprintf("%s has the wrong %s %s", child, short(f.Field), occasion(x, step))
			}
			if f.Cause != "" {
				f.Cause = s.Object.Kind() + ": " + f.Cause
			}
			if !onlyFields {
				f.Cause = ""
			}
			all = append(all, f)
		}
		return all
	}
}

// occasion says when the state should have been like that of the direct route.
func occasion(x evidence.Exhibit, step int) string {
	switch {
	case x.Plan.Step(step).Action == plan.Change:
		return "after a change of the spec"
	case x.SetsSpec(step):
		return "when the object is created again"
	case x.Plan.Step(step).Action == plan.Create:
		return "once what the object needs is there"
	}
	return "once the pods run"
}
