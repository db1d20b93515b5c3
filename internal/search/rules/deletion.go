package rules

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// The rules about the end of an object, and about two of a kind.
var (
	DeletionStuck = &Rule{
		Name: "deletion-stuck", Grade: Stuck, Judge: judgeDeletion,
		Doc:      "A deleted object keeps a finalizer for ever, as when what it refers to has gone first.",
		Expected: "A deleted object goes, in whatever order its namespace is emptied.",
		Remedy:   "Handle the deletion before anything else in the reconcile, and take a missing object as nothing to clean up.",
	}
	ChildLeaked = &Rule{
		Name: "child-leaked", Grade: Wrong, Judge: judgeLeaks,
		Doc:      "Something that the operator has made for an object stays after that object has gone.",
		Expected: "All that was made for an object goes with it.",
		Remedy:   "Give the child an owner reference. If it is cluster-scoped or in another namespace, delete it under a finalizer.",
	}
	NeighboursCollide = &Rule{
		Name: "neighbours-collide", Grade: Wrong, Judge: judgeNeighbours,
		Doc:      "A second object of the kind, under another name or in another namespace, changes or takes a child of the first.",
		Expected: "Two objects of a kind live side by side.",
		Remedy:   "Put the object's name into the name of each child, and its namespace into that of each cluster-scoped one.",
	}
)

func deletesSample(x evidence.Exhibit, step int) bool {
	return x.Plan.Step(step).Action == plan.Delete && x.IsAboutSample(step)
}

func judgeDeletion(x evidence.Exhibit, step int) []Finding {
	sample := x.Sample(step)
	if !deletesSample(x, step) || sample == nil {
		return nil
	}
	finalizers := strings.Join(sample.GetFinalizers(), ", ")
	f := aboutSample(x, finalizers, "a deleted "+sample.GetKind()+" never goes", "it never goes: the finalizer "+finalizers+" stays")
	f.Mask = compare.Mask{}
	for _, o := range x.Failing(step) {
		f.Message, f.Focus = o.Error, o.Began
	}
	if f.Message != "" {
		f.Text += fmt.Sprintf(", and a reconcile keeps failing: %.300s", x.Hider.Hide(f.Message))
	}
	return []Finding{f}
}

func judgeLeaks(x evidence.Exhibit, step int) (all []Finding) {
	if !deletesSample(x, step) || x.Sample(step) != nil {
		return nil
	}
	for _, key := range x.Children(step) {
		child := x.Run.State(step).Get(key)
		text := fmt.Sprintf("%s, which the operator has made for it, is left: no owner takes it along, and the operator does not delete it", key)
		if child.GetDeletionTimestamp() != nil {
			text = fmt.Sprintf("%s never goes: the finalizer %s stays", key, strings.Join(child.GetFinalizers(), ", "))
		}
		if !facts.IsAsGoodAsGone(child) {
			all = append(all, about(x, key, "", fmt.Sprintf("%s stays when its %s is deleted", aKind(x, key.Resource), x.Case.Sample.Object.Kind()), text))
		}
	}
	return all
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
