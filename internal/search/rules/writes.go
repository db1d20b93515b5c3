package rules

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// The rules about writes that the server accepts, and that do not have their effect.
var (
	UpdateNeverEnds = &Rule{
		Name: "update-never-ends", Grade: Stuck, Judge: judgeIdleUpdates,
		Doc:      "Each reconcile ends with a requeue after an update of a child that changes nothing. For the sample it does not.",
		Expected: "A child that has been updated counts as up to date.",
		Remedy:   "Compare the child with what you would write, after the server's defaults.",
	}
	ZeroLost = &Rule{
		Name: "zero-lost", Grade: Wrong, Judge: judgeZeros,
		Doc:      "The spec has false or 0, and the operator or its webhook turns that into the field's default.",
		Expected: "A field keeps the value that the user has given it.",
		Remedy:   "Make the field a pointer, since omitempty drops its zero value.",
	}
	FieldPruned = &Rule{
		Name: "field-pruned", Grade: Wrong, Judge: judgePruning,
		Doc:      "The operator writes a value to a kind of its own group, and the server drops that as unknown.",
		Expected: "The CRD has each field that the operator writes.",
		Remedy:   "Generate the CRD anew, with generateEmbeddedObjectMeta for nested metadata.",
	}
	AutoscalerOverruled = &Rule{
		Name: "autoscaler-overruled", Grade: Wrong, Judge: judgeScaling,
		Doc:      "The operator makes an autoscaler, and takes back the replicas which that sets.",
		Expected: "A workload keeps the replicas that its autoscaler has chosen.",
		Remedy:   "Leave the replicas as they are while there is an autoscaler.",
	}
)

// lastWrites returns how the sample's latest reconcile by the end of a step has ended, and what that has written apart from events.
func lastWrites(x evidence.Exhibit, step int) (facts.Outcome, []*history.Record) {
	last, records := x.LastReconcile(step)
	return last, slices.DeleteFunc(records, func(r *history.Record) bool {
		return r.Request == nil || !r.Request.IsWrite() || r.Request.Reconcile != last.Began || facts.IsEvent(r.Request.Object)
	})
}

func judgeIdleUpdates(x evidence.Exhibit, step int) []Finding {
	if !isVaried(x, step) {
		return nil
	}
	s := x.Case.Sample
	last, writes := lastWrites(x, step)
	usual, usualWrites := lastWrites(x.Plain(), s.CreateStep())
	if last.Result == nil || usual.Result == nil || len(writes) == 0 || !last.Requeue && last.RequeueAfter == 0 ||
		last.Requeue == usual.Requeue && last.RequeueAfter == usual.RequeueAfter {
		return nil
	}
	write := writes[len(writes)-1]
	w := write.Request
	isOfChild := func(r *history.Record) bool { return r.Request.Object == w.Object }
	isIdle := (w.Verb == "update" || w.Verb == "patch") && w.Accepted() && len(x.Run.ChangesOf(write)) == 0
	if !isIdle || !slices.Contains(x.Plain().Children(s.CreateStep()), w.Object) || slices.ContainsFunc(usualWrites, isOfChild) {
		return nil
	}
	f := about(x, w.Object, "", "the operator never takes "+aKind(x, w.Resource)+" for up to date", fmt.Sprintf(
		"each reconcile sends an update of %s that changes nothing, and ends there with a requeue, which it does not for the sample", w.Object))
	f.Field, f.Focus, f.Source = x.EditsAt(step)[0].Field, write.Seq, w.Source
	return []Finding{f}
}

func judgeZeros(x evidence.Exhibit, step int) (all []Finding) {
	s, edits := x.Case.Sample, x.EditsAt(step)
	if !x.SetsSpec(step) || x.Sample(step) == nil || len(x.Run.Steps[step].Refusals) > 0 || !slices.ContainsFunc(edits, func(e plan.Edit) bool { return e.Overrides }) {
		return nil
	}
	for _, field := range objdiff.Changes(facts.Content(s.Object.With(edits...).Unstructured()), facts.Content(x.Sample(step))) {
		isEdited := func(e plan.Edit) bool { return e.Overrides && compare.AnyItem(e.Field) == compare.AnyItem(field.Path) }
		if !slices.ContainsFunc(edits, isEdited) || compare.IsOnlyForm(field) {
			continue
		}
		f := aboutSample(x, compare.AnyItem(field.Path), fmt.Sprintf("the field %s cannot be set to %v", field.Path, field.Before),
			fmt.Sprintf("%s is given as %v, and is %s in the end", field.Path, field.Before, objdiff.Show(field.After)))
		f.Cause = s.Object.Kind() + ": zero values"
		for _, change := range x.Run.Changes(step) {
			if slices.ContainsFunc(played.Fields(change.Change), func(other objdiff.Field) bool { return other.Path == field.Path }) {
				f = f.at(x, change)
			}
		}
		all = append(all, f)
	}
	return all
}

// judgePruning leaves what the plain sample loses too to its own case.
func judgePruning(x evidence.Exhibit, step int) []Finding {
	all := prunedIn(x, step)
	if len(all) == 0 || isPlainCreation(x, step) {
		return all
	}
	usual := prunedIn(x.Plain(), x.Case.Sample.CreateStep())
	return slices.DeleteFunc(all, func(f Finding) bool {
		return slices.ContainsFunc(usual, func(other Finding) bool { return other.Object == f.Object && other.Field == f.Field })
	})
}

func prunedIn(x evidence.Exhibit, step int) (all []Finding) {
	_, group, _ := strings.Cut(x.Case.Sample.Object.Resource, ".")
	for _, record := range x.Run.Own(x.Run.During(step)) {
		w := record.Request
		if w == nil || !w.Accepted() || !strings.HasSuffix(w.Resource, "."+group) {
			continue
		}
		for _, pruned := range w.Pruned() {
			// A write stores only the status, or only the rest. And a Go type sends its empty fields too.
			hasValue := func(f objdiff.Field) bool { return objdiff.Within(f.Path, pruned) && !compare.IsOnlyForm(f) }
			if objdiff.Within(pruned, "status") == (w.Subresource == "status") && slices.ContainsFunc(objdiff.Changes(map[string]any{}, codec.Fields(w.Body)), hasValue) {
				all = append(all, Finding{
					Object: compare.ID{Resource: w.Resource}, Field: pruned, Focus: record.Seq, Source: w.Source, Cause: "pruned from " + w.Resource,
					Headline: fmt.Sprintf("the server drops %s of %s, since the CRD lacks it", pruned, aKind(x, w.Resource)),
					Text:     fmt.Sprintf("the operator sends %s to %s, and the server warns that the field is unknown", pruned, w.Object),
				})
			}
		}
	}
	return all
}

func judgeScaling(x evidence.Exhibit, step int) (all []Finding) {
	if x.Plan.Step(step).Action != plan.Autoscale {
		return nil
	}
	for _, change := range x.ChildChanges(step) {
		key := change.Change.Object
		scaled, _, _ := unstructured.NestedInt64(codec.Fields(change.Change.Before), "spec", "replicas")
		isScaling := func(r *history.Record) bool {
			return r.Request != nil && r.Actor.Role == history.Test && r.Request.Object == key
		}
		if x.Run.State(step).Get(key) == nil || !slices.ContainsFunc(x.Run.During(step), isScaling) {
			continue
		}
		if now, _, _ := unstructured.NestedInt64(x.Run.State(step).Get(key).Object, "spec", "replicas"); now != scaled {
			all = append(all, about(x, key, "spec.replicas", "the operator fights its own autoscaler over "+aKind(x, key.Resource),
				fmt.Sprintf("%s is scaled to %d within the bounds of its autoscaler, and the operator sets it to %d", key, scaled, now)).at(x, change))
		}
	}
	return all
}
