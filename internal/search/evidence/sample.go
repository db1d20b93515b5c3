package evidence

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// Sample returns the sample as it is stored after a step, or nil.
func (x Exhibit) Sample(step int) *unstructured.Unstructured {
	return x.Run.State(step).Get(x.Case.Sample.Object.Key())
}

// Children returns what the operator has made for the sample, as far as it exists after a step.
func (x Exhibit) Children(step int) []history.Object {
	return x.Run.State(step).MadeSince(x.Run.State(x.Case.Sample.CreateStep() - 1))
}

// ChildChanges returns what the operator has stored in a step in other objects than the sample.
func (x Exhibit) ChildChanges(step int) []*history.Record {
	return slices.DeleteFunc(x.Changes(step), func(r *history.Record) bool { return r.Change.Object == x.Case.Sample.Object.Key() })
}

// Changes returns what the operator has stored in a step. It leaves out the Secrets that its first start has written too, such as a
// certificate of its own, and for a restart all such objects, since those have nothing to do with the sample.
func (x Exhibit) Changes(step int) []*history.Record {
	return slices.DeleteFunc(x.Run.Changes(step), func(r *history.Record) bool {
		isSame := func(first *history.Record) bool { return first.Change.Object == r.Change.Object }
		return (x.Plan.Step(step).Action == plan.Restart || r.Change.Resource == secrets.Resource) && slices.ContainsFunc(x.Run.Changes(0), isSame)
	})
}

// HasWorkloads reports whether the operator has made anything for the sample that runs pods.
func (x Exhibit) HasWorkloads() bool {
	return slices.ContainsFunc(x.Children(x.Case.Sample.CreateStep()), func(key history.Object) bool { return facts.IsWorkload(key.Resource) })
}

// IsAboutSample reports whether a step acts on the sample.
func (x Exhibit) IsAboutSample(step int) bool {
	objects := x.Plan.Step(step).Objects
	return len(objects) == 1 && objects[0].Key() == x.Case.Sample.Object.Key()
}

// SetsSpec reports whether a step creates or changes the sample.
func (x Exhibit) SetsSpec(step int) bool {
	action := x.Plan.Step(step).Action
	return (action == plan.Create || action == plan.Change) && x.IsAboutSample(step)
}

// EditsAt returns the edits that the sample has after a step.
func (x Exhibit) EditsAt(step int) []plan.Edit {
	for ; step > 0; step-- {
		if x.SetsSpec(step) {
			return x.Plan.Step(step).Edits
		}
	}
	return nil
}

// CopyAt returns the copy of the sample that a step creates, beside it or under another name in its place.
func (x Exhibit) CopyAt(step int) (_ history.Object, creates bool) {
	done := x.Plan.Step(step)
	if done.Action != plan.Create || step < x.Case.Sample.CreateStep() || x.IsAboutSample(step) || done.Converges {
		return history.Object{}, false
	}
	return done.Objects[len(done.Objects)-1].Key(), true
}

// HasCopy reports whether the run has created such a copy by the end of a step.
func (x Exhibit) HasCopy(step int) bool {
	_, isCopy := x.CopyAt(step)
	return isCopy || step > 0 && x.HasCopy(step-1)
}

// IsFair reports whether the operator has all that it needs after a step: its inputs as the samples have them, and pods that may run.
func (x Exhibit) IsFair(step int) bool {
	s := x.Case.Sample
	hasInputs, pods := len(s.Needs) == 0, x.Plan.Pods
	for n := 1; n <= step; n++ {
		done := x.Plan.Step(n)
		pods = cmp.Or(done.Pods, pods)
		isInput := slices.ContainsFunc(s.Needs, func(need plan.Object) bool { return len(done.Objects) > 0 && need.Key() == done.Objects[0].Key() })
		if done.Action == plan.Nudge || isInput {
			hasInputs = done.Action == plan.Create
		}
	}
	return hasInputs && (pods == x.Plan.Pods || pods == plan.PendingPodsHeld)
}

// WithOtherValues yields the creations of the sample with each further value that the server accepts for an edit's field.
func (e *Evidence) WithOtherValues(edit plan.Edit) iter.Seq[Exhibit] {
	return func(yield func(Exhibit) bool) {
		for _, patch := range edit.OtherPatches {
			other := e.First(e.Case.Sample.Creating(plan.Edit{Change: vary.Change{Name: "apply " + string(patch)}, Patch: patch}))
			if other.Run.Skipped == "" && !yield(other) {
				return
			}
		}
	}
}

// WorkingEdit returns the first of the sample's ordinary edits that the operator carries out, and the run that shows it.
func (e *Evidence) WorkingEdit() (_ plan.Edit, _ Exhibit, found bool) {
	for _, edit := range e.Case.Sample.Ordinary {
		x := e.First(e.Case.Sample.Edited(edit))
		if last := len(x.Plan.Steps); x.Run.Passed(last) && len(x.ChildChanges(last)) > 0 && !x.HasNewTrouble(last) && x.Objection(last) == "" {
			return edit, x, true
		}
	}
	return plan.Edit{}, Exhibit{}, false
}

// Substantial returns the fields of a change that do more than record when something has happened, or which version
// of the sample the operator has seen. A resync of ours gives the sample a new one. It is false if an update has no such field.
func (x Exhibit) Substantial(change *history.Change) (fields []objdiff.Field, matters bool) {
	all := slices.DeleteFunc(played.Fields(change), func(f objdiff.Field) bool {
		version, _ := f.After.(string)
		return slices.ContainsFunc(x.Run.Records, func(r *history.Record) bool {
			return r.Change != nil && r.Change.Object == x.Case.Sample.Object.Key() && r.Change.Revision == history.ParseRevision(version)
		})
	})
	turned := slices.ContainsFunc(all, func(f objdiff.Field) bool { return strings.HasSuffix(f.Path, "].status") })
	for _, f := range all {
		isHeartbeat := compare.IsNewTime(f) && (objdiff.Within(f.Path, "status") || objdiff.Within(f.Path, "metadata.annotations"))
		// A condition's transition time may change only with a transition.
		if !isHeartbeat || strings.HasSuffix(f.Path, "].lastTransitionTime") && f.Before != nil && !turned {
			fields = append(fields, f)
		}
	}
	return fields, len(fields) > 0 || len(change.Before) == 0 || len(change.After) == 0
}
