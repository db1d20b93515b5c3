package rules

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// NeighboursCollide is the rule about two objects of a kind.
var NeighboursCollide = &Rule{
	Name: "neighbours-collide", Grade: Wrong, Judge: judgeNeighbours,
	Doc:      "A second object of the kind, under another name or in another namespace, changes or takes a child of the first.",
	Expected: "Two objects of a kind live side by side.",
	Remedy:   "Put the object's name into the name of each child, and its namespace into that of each cluster-scoped one.",
}

func judgeNeighbours(x evidence.Exhibit, step int) (all []Finding) {
	s := x.Case.Sample
	second, adds := x.CopyAt(step)
	if !adds || step == s.CreateStep() || !x.Run.Passed(step+1) || x.Sample(step) == nil {
		return nil
	}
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

func isContent(f objdiff.Field) bool {
	return !objdiff.Within(f.Path, "status") && !objdiff.Within(f.Path, "metadata")
}
