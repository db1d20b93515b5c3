package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// NeighboursCollide is the rule about two objects of a kind.
var NeighboursCollide = &Rule{
	Name: "neighbours-collide", Grade: Wrong, Judge: judgeNeighbours,
	Doc:      "A second object of the kind, under another name or in another namespace, changes or takes a child of the first, or its pods are selected or counted as the first's.",
	Expected: "Two objects of a kind live side by side.",
	Remedy:   "Put the object's name into each child's name and each selector, and its namespace into lists and cluster-scoped names.",
}

func judgeNeighbours(x evidence.Exhibit, step int) (all []Finding) {
	s := x.Case.Sample
	second, adds := x.CopyAt(step)
	resynced, deleted := step+1, step+2
	if !adds || step == s.CreateStep() || !x.Run.Passed(deleted) || x.Sample(step) == nil {
		return nil
	}
	all = slices.Concat(foreignPodsSelected(x, step), foreignPodsCounted(x, resynced))
	collision := func(key history.Object, text string) Finding {
		return about(x, key, "", fmt.Sprintf("two objects of the kind %s fight over %s", s.Object.Kind(), aKind(x, key.Resource)), text)
	}
	for _, key := range x.Children(s.CreateStep()) {
		before, after := x.Run.State(s.CreateStep()).Get(key), x.Run.State(deleted).Get(key)
		for _, change := range slices.Concat(x.Run.Changes(step), x.Run.Changes(resynced), x.Run.Changes(deleted)) {
			if change.Change.Object != key {
				continue
			}
			// What they share may change while both are there, but must be as before in the end.
			fields := played.Fields(change.Change)
			if after != nil && !metav1.IsControlledBy(before, x.Sample(step)) {
				fields = objdiff.Changes(before.Object, after.Object)
			}
			if after == nil || after.GetUID() != before.GetUID() || slices.ContainsFunc(fields, isContent) {
				all = append(all, collision(key, "that harms the first one: "+describeChange(x, change, fields)).at(x, change))
			}
		}
		for _, o := range x.Failing(step) {
			if (key.Namespace == "" || key.Namespace == second.Namespace) && strings.Contains(o.Error, key.Name) && x.HasNewTrouble(step) {
				f := collision(key, "the second one cannot have "+key.String()+", which is the first one's: "+o.Error)
				f.Message, f.Focus = o.Error, o.Began
				all = append(all, f)
			}
		}
	}
	return all
}

// foreignPodsSelected finds the first object's selectors that match the pods of the copy, which has a child of its own for that.
func foreignPodsSelected(x evidence.Exhibit, step int) (all []Finding) {
	state, spec := x.Run.State(step), facts.Content(x.Sample(step))
	theirs := state.MadeSince(x.Run.State(step - 1))
	for _, key := range x.Children(step - 1) {
		workloads, _ := selected(state, key)
		i := slices.IndexFunc(workloads, func(workload history.Object) bool { return slices.Contains(theirs, workload) })
		hasCounterpart := slices.ContainsFunc(theirs, func(other history.Object) bool {
			return other.Resource == key.Resource && maps.Equal(selectorOf(state, other), selectorOf(state, key))
		})
		// A value from the spec may be meant to tell the two apart, and the copy has the same.
		isAskedFor := slices.ContainsFunc(slices.Collect(maps.Values(selectorOf(state, key))), func(value string) bool { return samples.Mentions(spec, value) })
		if i >= 0 && hasCounterpart && !isAskedFor {
			f := about(x, key, "spec.selector", fmt.Sprintf("%s selects the pods of another %s too", aKind(x, key.Resource), x.Case.Sample.Object.Kind()),
				fmt.Sprintf("%s selects by %s alone, which the pods of %s have too", key, labels.Set(selectorOf(state, key)), workloads[i]))
			f.Witnesses, f.Cause = workloads[i:i+1], x.Case.Sample.Object.Kind()+": wide selector"
			all = append(all, f)
		}
	}
	return all
}

// foreignPodsCounted finds the counts in the first object's status that have grown beyond its own pods, once it was resynced beside the copy.
func foreignPodsCounted(x evidence.Exhibit, resynced int) (all []Finding) {
	s := x.Case.Sample
	own, both := len(x.Run.State(s.CreateStep()).Pods(facts.IsReady)), len(x.Run.State(resynced).Pods(facts.IsReady))
	for _, field := range objdiff.Changes(facts.Status(x.Sample(s.CreateStep())), facts.Status(x.Sample(resynced))) {
		alone, _ := field.Before.(int64)
		if alone == 0 || alone > int64(own) || field.After != 2*alone || both <= own {
			continue
		}
		// A count of reconciles grows without a copy too.
		resting := x.First(s.Resting())
		isSame := func(other objdiff.Field) bool { return other.Path == field.Path }
		if resting.Run.IsSound() && !slices.ContainsFunc(objdiff.Changes(facts.Status(resting.Sample(s.CreateStep())), facts.Status(resting.Sample(s.CreateStep()+1))), isSame) {
			all = append(all, aboutSample(x, "status."+field.Path, fmt.Sprintf("the count status.%s includes the pods of another %s", field.Path, s.Object.Kind()),
				fmt.Sprintf("status.%s of the first one goes from %d to %d when the copy gets its pods", field.Path, alone, field.After)))
		}
	}
	return all
}

func isContent(f objdiff.Field) bool {
	return !objdiff.Within(f.Path, "status") && !objdiff.Within(f.Path, "metadata")
}
