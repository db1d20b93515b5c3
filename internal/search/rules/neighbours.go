package rules

import (
	"fmt"
	"maps"
	"path"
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
	Doc:      "A second object of the kind, under another name or in another namespace, changes a child of the first or loses one with it, or the two select or count each other's pods.",
	Expected: "Two objects of a kind live side by side.",
	Remedy:   "Put the object's name into each child's name and each selector, and its namespace into lists and cluster-scoped names.",
}

func judgeNeighbours(x evidence.Exhibit, step int) (all []Finding) {
	s := x.Case.Sample
	if deletesSample(x, step) && x.HasCopy(step) {
		return sharedChildrenLost(x, step)
	}
	second, adds := x.CopyAt(step)
	if !adds || step == s.CreateStep() || !x.Run.Passed(step+1) || x.Sample(step) == nil || deletesSample(x, step+1) {
		return nil
	}
	all = slices.Concat(foreignPodsSelected(x, step), foreignPodsCounted(x, step, second))
	collision := func(key history.Object, text string) Finding {
		return about(x, key, "", fmt.Sprintf("two objects of the kind %s fight over %s", s.Object.Kind(), aKind(x, key.Resource)), text)
	}
	for _, key := range x.Children(s.CreateStep()) {
		before, after := x.Run.State(s.CreateStep()).Get(key), x.Run.State(step+1).Get(key)
		for _, change := range slices.Concat(x.Run.Changes(step), x.Run.Changes(step+1)) {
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

// sharedChildrenLost finds the children that have gone with the first object, and that the operator makes for the copy only after a restart.
func sharedChildrenLost(x evidence.Exhibit, step int) (all []Finding) {
	kind := x.Case.Sample.Object.Kind()
	for _, key := range x.Children(step - 1) {
		if x.Run.Passed(step+1) && x.Run.State(step).Get(key) == nil && x.Run.State(step+1).Get(key) != nil {
			f := about(x, key, "", fmt.Sprintf("two objects of the kind %s share %s, which goes with the first", kind, aKind(x, key.Resource)),
				fmt.Sprintf("the second one needs %s too, and lacks it until the operator is restarted", key))
			f.Cause = kind + ": shared children"
			all = append(all, f)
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

// foreignPodsCounted finds the counts of pods in the copy's status that are twice what the first object has had alone.
func foreignPodsCounted(x evidence.Exhibit, step int, second history.Object) (all []Finding) {
	own, both := len(x.Run.State(step-1).Pods(facts.IsReady)), len(x.Run.State(step).Pods(facts.IsReady))
	for _, field := range objdiff.Changes(facts.Status(x.Sample(step-1)), facts.Status(x.Run.State(step).Get(second))) {
		alone, _ := field.Before.(int64)
		if alone == 0 || alone > int64(own) || field.After != 2*alone || both != 2*own || path.Ext("."+field.Path) == ".observedGeneration" {
			continue
		}
		f := aboutSample(x, "status."+field.Path, fmt.Sprintf("the count status.%s includes the pods of another %s", field.Path, x.Case.Sample.Object.Kind()),
			fmt.Sprintf("status.%s is %d for the first one alone, and %d for its copy", field.Path, alone, field.After))
		f.Witnesses = []history.Object{second}
		all = append(all, f)
	}
	return all
}

func isContent(f objdiff.Field) bool {
	return !objdiff.Within(f.Path, "status") && !objdiff.Within(f.Path, "metadata")
}
