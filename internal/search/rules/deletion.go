package rules

import (
	"fmt"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// The rules about the end of an object.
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
	if !deletesSample(x, step) || x.Sample(step) != nil || x.HasCopy(step) {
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
