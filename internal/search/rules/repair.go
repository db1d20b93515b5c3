package rules

import (
	"fmt"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// ChangeUnnoticed is the rule that an operator notices when a child is damaged, or an input changes.
// It needs no knowledge of what is right: whatever a restart then changes, the operator had missed.
var ChangeUnnoticed = &Rule{
	Name: "change-unnoticed", Grade: Wrong, Judge: judgeRepair,
	Doc:      "A child is deleted or edited, or an object that the sample names changes, and the operator acts only when it is restarted.",
	Expected: "The operator acts on it at once, or at a poll or a resync within the hour.",
	Remedy:   "Watch that kind: with Owns for a child, and for an input with Watches and a function that finds the objects that name it.",
}

// ChildLost is the rule that a lasting child comes back. Work that is done once, such as a Job, need not.
var ChildLost = &Rule{
	Name: "child-lost", Grade: Wrong, Judge: judgeLoss,
	Doc:      "A deleted child of a built-in kind stays away even after a restart. Pods, Jobs, claims, and ConfigMaps or Secrets that no workload names do not count.",
	Expected: "A deleted child is made again.",
	Remedy:   "Make sure of each child in every reconcile, whatever the status says.",
}

// ManyUnwatched is how many kinds of child must go unrepaired for that to be one mistake, as when the operator watches none.
const ManyUnwatched = 3

// IsUnwatchedChild reports whether the finding is about harm to a child, and not to an input, that goes unnoticed.
func (f Finding) IsUnwatchedChild() bool {
	return f.Rule == ChangeUnnoticed && f.Plan.Step(f.Step).Target != ""
}

func judgeLoss(x evidence.Exhibit, step int) []Finding {
	harm := x.Plan.Step(step)
	if harm.Action != plan.Delete || harm.Target == "" || x.Plan.Step(step+1).Action != plan.Restart || !x.Run.Passed(step+1) || x.HasNewTrouble(step+1) {
		return nil
	}
	key := x.Run.Steps[step].Target
	// Another child of its kind may have taken its place.
	count := func(step int) int {
		return len(slices.DeleteFunc(x.Children(step), func(child history.Object) bool { return child.Resource != key.Resource }))
	}
	if !isLasting(key, x.Run.State(step+1)) || count(step+1) >= count(step-1) {
		return nil
	}
	f := about(x, key, "", "a deleted "+x.KindOf(key.Resource)+" never comes back", fmt.Sprintf("%s stays away, even after the operator is restarted", key))
	f.Cause, f.Difference.ID = x.Case.Sample.Object.Kind()+": lost children", f.Object
	return []Finding{f}
}

// isLasting reports whether Kubernetes' API shows that a child is needed for as long as its parent lives.
func isLasting(key history.Object, state *facts.State) bool {
	if key.Resource == "configmaps" || key.Resource == secrets.Resource {
		return len(slices.DeleteFunc(state.WorkloadsNaming(key), facts.IsJob)) > 0
	}
	return facts.IsBuiltIn(key.Resource) && !facts.HoldsData(key.Resource) && !slices.Contains([]string{"pods", facts.Jobs, facts.Revisions}, key.Resource)
}

func judgeRepair(x evidence.Exhibit, step int) []Finding {
	harm := x.Plan.Step(step)
	if x.Plan.Step(step+1).Action != plan.Restart || harm.Action == plan.Resync || deletesSample(x, step) || !x.Run.Passed(step+1) {
		return nil
	}
	key := x.Run.Steps[step].Target
	for _, late := range x.ChildChanges(step + 1) {
		fields, matters := x.Substantial(late.Change)
		onlyStatus := len(fields) > 0 && !slices.ContainsFunc(fields, func(f objdiff.Field) bool { return !objdiff.Within(f.Path, "status") })
		if !matters || onlyStatus || harm.Target != "" && !repairs(x, step, late.Change) {
			continue
		}
		kind := x.KindOf(key.Resource)
		f := about(x, key, "", "a change of the "+kind+" that the object needs goes unnoticed", fmt.Sprintf(
			"it stays wrong until the operator is restarted; does it watch %s? Only after the restart, %s", key.Resource, describeChange(x, late, fields)))
		f.Object, f.Difference.ID = compare.ID{Resource: key.Resource}, x.IDOf(late.Change.Object)
		switch harm.Action {
		case plan.Delete:
			f.Headline = "a deleted " + kind + " is not made again"
		case plan.Garble:
			f.Headline = "an edited " + kind + " is not put right"
		}
		return []Finding{f.at(x, late)}
	}
	return nil
}

// repairs reports whether a change makes up for the harm that a step has done to a child. A restart may also write a child that is right again.
func repairs(x evidence.Exhibit, step int, late *history.Change) bool {
	// A deleted child may come back under another generated name.
	if x.Names().PlainText(late.String()) != x.Plan.Step(step).Target {
		return false
	}
	return len(late.Before) == 0 || len(late.After) == 0 || x.Plan.Step(step).Action == plan.Garble && slices.ContainsFunc(played.Fields(late), isContent)
}
