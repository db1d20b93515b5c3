package rules

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// The rules about work that the operator cannot finish.
var (
	WriteRefused = &Rule{
		Name: "write-refused", Grade: Stuck, scope: everyStep, Judge: ifItMustSucceed(judgeRefusedWrites),
		Doc:      "The server refuses one of the operator's writes as invalid, or as its own child's second creation, and the operator finds no other way. To report the error does not excuse that.",
		Expected: "Each spec that the server accepts leads to children that it accepts.",
		Remedy:   "Leave the field as it is or replace the child, or refuse the spec in the CRD's schema or a webhook.",
	}
	ReconcileFails = &Rule{
		Name: "reconcile-fails", Grade: Stuck, scope: everyStep, Judge: ifItMustSucceed(judgeFailingReconciles),
		Doc:      "A reconcile still fails after its retries, although the operator has all that it needs.",
		Expected: "Each reconcile succeeds in the end.",
		Remedy:   "Work out the children from the spec alone, so that no earlier state can block the operator.",
	}
	FieldNeverWorks = &Rule{
		Name: "field-never-works", Grade: Stuck, Judge: judgeEveryValue,
		Doc:      "The sample works without a number or an enum, and with any value there its reconcile keeps failing with the same error.",
		Expected: "Each field works with some value.",
		Remedy:   "Look at how the value is read, or have the CRD say what the field needs beside it.",
	}
	ScaledToZero = &Rule{
		Name: "scaled-to-zero", Grade: Stuck, Judge: judgeReplicas,
		Doc:      "For a new object, the operator makes a workload with replicas, takes them all away again, and leaves it so.",
		Expected: "A workload stays at zero replicas only if the spec asks for that.",
		Remedy:   "Compare only the fields that you set, since the server fills in others, and scale up again after a stop.",
	}
)

// mustSucceed reports whether a step is one after which the operator has no right to be in trouble.
func mustSucceed(x evidence.Exhibit, step int) bool {
	if !x.Plan.Tolerant {
		return step == x.Run.Last() && slices.ContainsFunc(x.Run.Failures, func(f played.Failure) bool { return f.Kind == played.Failing })
	}
	created := x.Case.Sample.CreateStep()
	if !x.Run.Passed(step) || step < created || x.Plan.Previous && step == created || !x.IsFair(step) {
		return false
	}
	// Trouble is judged in the step that brings it, and in one that should end it. That of a deletion has a rule of its own.
	isNews := step == created || !x.HasTrouble(step-1) || x.Plan.Step(step).Converges
	return isNews && (!deletesSample(x, step) || x.Sample(step) == nil)
}

// afterDamage begins the text of a finding, if the step has damaged a child.
func afterDamage(x evidence.Exhibit, step int) string {
	if x.Plan.Step(step).Target != "" {
		return "it is never repaired, and "
	}
	return ""
}

// ifItMustSucceed returns a rule's function that judges only those steps.
func ifItMustSucceed(judge func(evidence.Exhibit, int) []Finding) func(evidence.Exhibit, int) []Finding {
	return func(x evidence.Exhibit, step int) []Finding {
		if !mustSucceed(x, step) {
			return nil
		}
		return judge(x, step)
	}
}

// Troubles returns the refused writes of a step, or else its failing reconciles, whatever has come before it.
func Troubles(x evidence.Exhibit, step int) []Finding {
	rule, all := WriteRefused, judgeRefusedWrites(x, step)
	if len(all) == 0 {
		rule, all = ReconcileFails, judgeFailingReconciles(x, step)
	}
	for i := range all {
		all[i].Exhibit, all[i].Rule, all[i].Step = x, rule, step
	}
	return all
}

func judgeRefusedWrites(x evidence.Exhibit, step int) (all []Finding) {
	for _, record := range x.RefusedWrites(step) {
		w := record.Request
		field := refusedField(x, step, w)
		headline := fmt.Sprintf("the server refuses the operator's %s, for %s", cmp.Or(w.Kind, x.KindOf(w.Resource)), short(field))
		if w.Verb != "create" && x.Run.End().Objects[w.Object] != nil { // an apply may be what would have created it
			headline = fmt.Sprintf("the server refuses an update of %s, for %s", aKind(x, w.Resource), short(field))
		}
		if w.Code == http.StatusConflict {
			headline = fmt.Sprintf("the operator keeps creating %s that it has made already", aKind(x, w.Resource))
		}
		cause := ""
		if w.Source != "" { // the controllers of several kinds may share the code that writes it
			first, _, _ := strings.Cut(field, ",") // further fixed fields may change along with it
			cause = fmt.Sprint(w.Source, w.Spelled(), first)
		}
		if i := slices.IndexFunc(all, func(other Finding) bool { return other.Field == field }); i >= 0 {
			cause = all[i].Cause // one value has gone into several children
		}
		all = append(all, Finding{
			Cause: cause, Object: compare.ID{Resource: w.Spelled()}, Field: field, Headline: headline, Message: w.Message, Source: w.Source, Focus: record.Seq,
			Text: afterDamage(x, step) + fmt.Sprintf("the server refuses what the operator writes: %.400s", x.Hider.Hide(w.Message)),
		})
	}
	return all
}

var (
	invalidField = regexp.MustCompile(`is invalid: \[?([^\s:]+)`)
	furtherField = regexp.MustCompile(`, ((?:spec|status|metadata)\.[^\s:]+): [A-Z]`)
	quotedField  = regexp.MustCompile(`'(\w+)'`)
)

// refusedField returns the field that a refusal names, or else its words.
func refusedField(x evidence.Exhibit, step int, w *history.Request) string {
	match := invalidField.FindStringSubmatch(w.Message)
	if match == nil {
		return x.Gist(w.Message)
	}
	if !facts.IsBuiltIn(w.Resource) { // the server lists the faults of a custom resource in a map's order
		for _, further := range furtherField.FindAllStringSubmatch(w.Message, -1) {
			match[1] = min(match[1], further[1])
		}
	}
	stored := x.Run.State(step).Get(w.Object)
	if match[1] != "spec" || stored == nil {
		return compare.AnyItem(match[1])
	}
	// The server refuses every change of a fixed field in the same words, which list the fields that may change.
	mayChange, fixed := sets.New[string](), sets.New[string]()
	for _, quoted := range quotedField.FindAllStringSubmatch(w.Message, -1) {
		mayChange.Insert(quoted[1])
	}
	before, _ := stored.Object["spec"].(map[string]any)
	after, _ := codec.Fields(w.Body)["spec"].(map[string]any)
	for name := range sets.KeySet(before).Union(sets.KeySet(after)).Difference(mayChange) {
		value, isSent := after[name]
		had, _ := before[name].([]any)
		has, _ := value.([]any)
		// What the write lacks is most likely a default, unless it is a label or an item of a list, or a patch removes it.
		isRemoved := isSent && value == nil || len(has) < len(had) && (isSent || w.Verb == "update")
		fields := objdiff.Changes(map[string]any{name: before[name]}, map[string]any{name: value})
		if slices.ContainsFunc(fields, func(f objdiff.Field) bool {
			return f.After != nil || w.Verb == "update" && strings.Contains(f.Path, "abels.")
		}) || isRemoved {
			fixed.Insert("spec." + name)
		}
	}
	return cmp.Or(strings.Join(sets.List(fixed), ","), "spec")
}

func judgeFailingReconciles(x evidence.Exhibit, step int) (all []Finding) {
	if len(x.RefusedWrites(step)) > 0 {
		return nil
	}
	for _, o := range x.Failing(step) {
		// An error that is not retried leaves nothing undone once the sample has gone. Many controllers of client-go report that it has.
		if !o.Terminal || x.Plan.Tolerant && x.Sample(step) != nil {
			text := fmt.Sprintf("%s keeps failing for %s: %.400s", o.Controller, o.Key, x.Hider.Hide(strings.TrimSpace(o.Error)))
			all = append(all, Finding{
				Field: x.Gist(o.Error), Message: o.Error, Focus: o.Began,
				Headline: "a reconcile keeps failing: " + o.Error, Text: afterDamage(x, step) + text + lostByThen(x, step),
			})
		}
	}
	return all
}

func judgeEveryValue(x evidence.Exhibit, step int) []Finding {
	s, edits, failing := x.Case.Sample, x.Plan.Step(step).Edits, x.Failing(step)
	if step != s.CreateStep() || len(edits) != 1 || len(failing) == 0 || failing[0].Terminal || !x.HasNewTrouble(step) || len(x.RefusedWrites(step)) > 0 {
		return nil
	}
	failed, tried := failing[0], 1
	for other := range x.WithOtherValues(edits[0]) {
		if tried++; !slices.ContainsFunc(other.Failing(step), func(o facts.Outcome) bool { return other.Gist(o.Error) == x.Gist(failed.Error) }) {
			return nil
		}
	}
	if tried == 1 {
		return nil
	}
	f := aboutSample(x, edits[0].Field, "the field "+edits[0].Field+" fails with every value",
		fmt.Sprintf("with each of %d values in %s, a reconcile keeps failing: %.300s", tried, edits[0].Field, x.Hider.Hide(failed.Error)))
	f.Message, f.Focus = failed.Error, failed.Began
	return []Finding{f}
}

func judgeReplicas(x evidence.Exhibit, step int) (all []Finding) {
	if step != x.Case.Sample.CreateStep() || x.Sample(step) == nil || facts.HasFinished(x.Sample(step)) {
		return nil
	}
	for _, change := range x.Run.Changes(step) {
		key := change.Change.Object
		workload := x.Run.State(step).Get(key)
		if workload == nil || !facts.IsWorkload(key.Resource) {
			continue
		}
		before, _, _ := unstructured.NestedInt64(codec.Fields(change.Change.Before), "spec", "replicas")
		if now, has, _ := unstructured.NestedInt64(workload.Object, "spec", "replicas"); before > 0 && has && now == 0 {
			all = append(all, about(x, key, "spec.replicas", aKind(x, key.Resource)+" is left at zero replicas",
				fmt.Sprintf("%s has had %d replicas, and with no change of the spec it is scaled to zero, and stays so", key, before)).at(x, change))
		}
	}
	return all
}
