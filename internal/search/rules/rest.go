package rules

import (
	"fmt"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// ChangesAtRest is the rule that an operator with nothing to do changes nothing.
var ChangesAtRest = &Rule{
	Name: "changes-at-rest", Grade: Wrong, Judge: Unrest,
	Doc:      "The operator changes a stored object at a resync or a restart, with no cause. A time in a status or an annotation may change.",
	Expected: "An operator with nothing to do changes nothing.",
	Remedy:   "Sort what comes from a map, keep a condition's transition time and a Secret's values, and write only what differs.",
}

// FailedReadHarms is the rule that an operator which cannot read an object draws no conclusion from that.
var FailedReadHarms = &Rule{
	Name: "failed-read-harms", Grade: Wrong, Judge: judgeFailedRead,
	Doc:      "One read fails while the operator has nothing to do, and it then changes, makes or deletes a child.",
	Expected: "A failed read changes no child.",
	Remedy:   "Return the error, and take only NotFound as a sign that the object does not exist.",
}

func judgeFailedRead(x evidence.Exhibit, step int) []Finding {
	read := x.Plan.Step(step).Fault.Request
	for _, change := range x.ChildChanges(step) {
		fields, matters := x.Substantial(change.Change)
		if read.Verb != "" && matters && (len(fields) == 0 || slices.ContainsFunc(fields, isContent)) {
			key := change.Change.Object
			return []Finding{about(x, key, "", fmt.Sprintf("a failed read of %s makes the operator change %s", aKind(x, read.Resource), aKind(x, key.Resource)),
				"for that one error, "+describeChange(x, change, fields)).at(x, change)}
		}
	}
	return nil
}

// Unrest returns what the operator has changed in a step that gives it nothing to do.
func Unrest(x evidence.Exhibit, step int) (all []Finding) {
	action, earlier := x.Plan.Step(step).Action, x.Plan.Step(step-1).Action
	if action != plan.Resync && (action != plan.Restart || earlier != plan.Resync) || x.Plan.Step(step).Fault != (plan.Race{}) || x.HasNewTrouble(step) {
		return nil
	}
	for _, change := range x.Changes(step) {
		fields, matters := x.Substantial(change.Change)
		if !matters {
			continue
		}
		key, text := change.Change.Object, "with nothing to do, "+describeChange(x, change, fields)
		if len(fields) == 0 {
			all = append(all, about(x, key, "", aKind(x, key.Resource)+" is made or deleted with no cause", text).at(x, change))
		}
		for _, field := range fields {
			f := about(x, key, field.Path, fmt.Sprintf("%s changes with no cause, in %s", aKind(x, key.Resource), short(unitOf(field.Path))), text)
			f = f.at(x, change)
			f.Difference.Field = field
			if objdiff.Within(field.Path, "status") && f.Source != "" {
				f.Cause = "a status at rest, written at " + f.Source
			}
			all = append(all, f)
		}
	}
	return all
}
