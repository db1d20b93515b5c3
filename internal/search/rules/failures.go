package rules

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// The rules about what ends a run.
var (
	Panic = failure(played.Panicked, "the operator panics", &Rule{
		Name: "panic", Grade: Panicked,
		Doc:      "A reconciler, a webhook or one of the operator's goroutines panics.",
		Expected: "The operator handles every object that the server accepts, and every error.",
		Remedy:   "Check the value at that line before it is used, or have the CRD require it.",
	})
	OperatorExits = failure(played.Exited, "the operator exits", &Rule{
		Name: "operator-exits", Grade: Stuck,
		Doc:      "The operator ends after it has started. An exit after an injected fault counts only if it keeps exiting.",
		Expected: "One object does not stop the operator for all others.",
		Remedy:   "Return the error from the reconcile in place of exiting.",
	})
	RequestDenied = failure(played.Denied, "the operator's role does not let it", &Rule{
		Name: "request-denied", Grade: Stuck,
		Doc:      "The operator makes a request that its role does not allow.",
		Expected: "The operator's role allows all that it asks of the server.",
		Remedy:   "Add the verb and the resource to the role.",
	})
	WriteLoop = failure(played.Looping, "the operator never stops rewriting", &Rule{
		Name: "write-loop", Grade: Stuck,
		Doc:      "The operator changes an object again and again, with no cause but its own writes.",
		Expected: "The operator stops writing once the objects are as it wants them.",
		Remedy:   "Make the field the same in each reconcile: sort a map's keys, and leave out times and random values.",
	})
	NeverSettles = failure(played.Unsettled, "the operator never finishes its work", &Rule{
		Name: "never-settles", Grade: Stuck,
		Doc:      "The operator does not finish its work, as when a reconcile hangs or an informer cannot decode an object.",
		Expected: "The operator finishes its work for each step.",
		Remedy:   "Give the call that hangs a deadline, or have the CRD refuse the value that cannot be decoded.",
	})
	StepFails = failure(played.StepFailed, "a step fails", &Rule{
		Name: "step-fails", Grade: Stuck,
		Doc:      "A step fails, although it succeeds in an undisturbed run.",
		Expected: "The user's steps work, whatever has disturbed the operator before.",
		Remedy:   "Look at what the step needs, and at why the operator has not provided it.",
	})
	CheckFails = failure(played.CheckFailed, "the scenario's Check fails", &Rule{
		Name: "check-fails", Grade: Broken,
		Doc:      "The scenario's own Check fails at the end of a run.",
		Expected: "Check holds at the end of every run.",
		Remedy:   "Make the disturbed write safe to repeat, and to leave undone.",
	})
	InvariantBroken = failure(played.InvariantBroken, "the invariant Always is broken", &Rule{
		Name: "invariant-broken", Grade: Broken,
		Doc:      "The function Always fails in one of the states that the cluster goes through.",
		Expected: "Always holds after every write.",
		Remedy:   "Order the writes so that each state between them is right.",
	})
)

// failure completes the rule that a run must not end in one way.
func failure(kind played.FailureKind, headline string, rule *Rule) *Rule {
	rule.scope = lastStep
	rule.Judge = func(x evidence.Exhibit, step int) (all []Finding) {
		failures := x.Run.Failures
		if kind == played.Denied {
			failures = slices.Concat(failures, passingDenials(x))
		}
		for _, failed := range failures {
			if failed.Kind != kind {
				continue
			}
			f := Finding{Headline: headline, Text: failed.Text + lostByThen(x, step), Message: failed.Text, Source: failed.Source, Field: x.Gist(failed.Detail)}
			f.Object.Resource, f.Focus = failed.Object.Resource, failed.Focus
			switch kind {
			case played.Panicked:
				place := failed.Source[strings.LastIndex(failed.Source, "/")+1:]
				f.Certain, f.Field = true, place+" "+f.Field
				f.Headline, f.Cause = strings.TrimSuffix(f.Headline+" at "+place, " at ")+": "+strings.TrimPrefix(failed.Detail, "runtime error: "), failed.Source
			case played.InvariantBroken:
				f.Certain = true
			case played.Denied:
				f.Certain, f.Headline = x.Plan.Tolerant, fmt.Sprint(headline, " ", failed.Detail, " ", failed.Object.Resource)
				f.Cause = f.Headline
			case played.Looping:
				f.Certain, f.Object, f.Field = x.Plan.Tolerant, x.IDOf(failed.Object), unitOf(failed.Detail)
				if f.Headline += " " + aKind(x, failed.Object.Resource); failed.Source != "" {
					f.Cause = f.Headline + " at " + failed.Source
				}
			case played.Exited, played.Unsettled:
				if failed.Unreadable {
					f.Headline = "one object that its informer cannot decode blinds the operator to its whole kind"
				}
				// Neither says where it has come from, so the field that was changed tells the causes apart.
				if x.Case.Sample != nil && len(x.EditsAt(step)) > 0 {
					f.Field = x.EditsAt(step)[0].Field + " " + f.Field
				}
			}
			all = append(all, f)
		}
		return all
	}
	return rule
}

// passingDenials returns the denials that the operator has got over, which end no audit's run.
// If the plain sample has one too, only the case that creates it tells that.
func passingDenials(x evidence.Exhibit) (all []played.Failure) {
	denials := denialsIn(x.Run)
	if len(denials) == 0 || x.Case.Sample == nil {
		return nil
	}
	told := sets.New[string]()
	if x.Case.Plan.String() != x.Plain().Plan.String() {
		for _, r := range denialsIn(x.Plain().Run) {
			told.Insert(r.Request.Verb + " " + r.Request.Spelled())
		}
	}
	for _, r := range denials {
		w, text := r.Request, "the operator is denied a request, and goes on without it: "
		isFailure := slices.ContainsFunc(x.Run.Failures, func(f played.Failure) bool { return strings.Contains(f.Text, w.Message) })
		if key := w.Verb + " " + w.Spelled(); !told.Has(key) && !isFailure {
			told.Insert(key)
			if facts.IsEvent(w.Object) && w.IsWrite() {
				text = "the operator's events are lost: "
			}
			all = append(all, played.Failure{
				Kind: played.Denied, Object: history.Object{Resource: w.Resource}, Detail: w.Verb, Focus: r.Seq, Source: w.Source, Text: text + w.Message,
			})
		}
	}
	return all
}

// denialsIn leaves out the patch of an event, which only counts one that has come again.
func denialsIn(run *played.Run) []*history.Record {
	return slices.DeleteFunc(run.Own(run.Records), func(r *history.Record) bool {
		return r.Request == nil || !r.Request.Denied() || r.Request.Verb == "patch" && facts.IsEvent(r.Request.Object)
	})
}

// lostByThen tells which objects were missing or extra when a race has ended a run early.
func lostByThen(x evidence.Exhibit, step int) string {
	if x.Plan.Race == (plan.Race{}) || isComparable(x) {
		return ""
	}
	var texts []string
	for _, d := range x.Compare(step, x.Plan.Under(plan.Race{}), step) {
		if d.Kind == compare.Missing || d.Kind == compare.Extra {
			texts = append(texts, Describe(d, plan.Undisturbed))
		}
	}
	if len(texts) == 0 {
		return ""
	}
	return "\nby then, " + kube.Enumerate(texts)
}
