package evidence

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// Failing returns the reconciles that have last failed by the end of a step, with an error that the user has not declared.
func (x Exhibit) Failing(step int) []facts.Outcome {
	return slices.DeleteFunc(x.Run.Outcomes(step), func(o facts.Outcome) bool {
		return o.Error == "" || slices.ContainsFunc(x.ExpectedErrors, func(text string) bool { return strings.Contains(o.Error, text) })
	})
}

// RefusedWrites returns the operator's writes in a step that the server will never accept, and that it has found no other way for.
func (x Exhibit) RefusedWrites(step int) []*history.Record {
	return append(x.invalidWrites(step), x.repeatedCreations(step)...)
}

// repeatedCreations returns those for which a reconcile keeps failing, although the operator itself has made the object for its only sample.
func (x Exhibit) repeatedCreations(step int) (refused []*history.Record) {
	if !x.Plan.Tolerant || x.HasCopy(step) {
		return nil
	}
	for _, o := range x.Failing(step) {
		for _, r := range x.Run.Own(x.Run.During(step)) {
			w := r.Request
			isCause := w != nil && w.Reconcile == o.Began && w.Reason == string(metav1.StatusReasonAlreadyExists) && strings.Contains(o.Error, w.Message)
			if isCause && slices.Contains(x.Children(step), w.Object) && x.Run.State(step).Get(w.Object).GetDeletionTimestamp() == nil {
				refused = append(refused, r)
			}
		}
	}
	return refused
}

func (x Exhibit) invalidWrites(step int) []*history.Record {
	records := x.Run.Own(x.Run.During(step))
	return slices.DeleteFunc(facts.InvalidWrites(records), func(refused *history.Record) bool {
		isOfObject := func(r *history.Record) bool {
			return r.Request != nil && r.Request.IsWrite() && r.Request.Object == refused.Request.Object
		}
		if refused.Request.Reconcile == 0 || step == 0 || !slices.ContainsFunc(facts.InvalidWrites(x.Run.Own(x.Run.During(step-1))), isOfObject) {
			return false
		}
		// A retry for the step before may come at the beginning of this one, so such a write counts only if a key's last reconcile still makes it.
		return !slices.ContainsFunc(x.Run.Outcomes(step), func(last facts.Outcome) bool {
			return slices.ContainsFunc(records, func(r *history.Record) bool { return isOfObject(r) && r.Request.Reconcile == last.Began })
		})
	})
}

// particulars are the parts of an error that differ between runs and cases with one cause: what is quoted, has a digit, or looks drawn.
var particulars = regexp.MustCompile(`"[^"]*"|'[^']*'|[\w.:-]*\d[\w.]*|\b[A-Z]{16,}\b`)

// Gist returns what tells an error from those with other causes.
func (x Exhibit) Gist(text string) string {
	const width = 120
	text = x.WithoutName(particulars.ReplaceAllString(x.PlainText(text), "_"))
	return strings.TrimSpace(fmt.Sprintf("%.*s", width, strings.Join(strings.Fields(text), " ")))
}

// WithoutName returns a text with NAME in place of the sample's name, so that it is the same for all samples of a kind.
func (e *Evidence) WithoutName(text string) string {
	if e.Case.Sample == nil {
		return text
	}
	return regexp.MustCompile(`\b`+regexp.QuoteMeta(e.Case.Sample.Object.Key().Name)+`\b`).ReplaceAllLiteralString(text, "NAME")
}

// troubles returns what keeps the operator from finishing a step, in a form that can be compared.
func (x Exhibit) troubles(step int) sets.Set[string] {
	all := sets.New[string]()
	for _, o := range x.Failing(step) {
		all.Insert(x.Gist(o.Error))
	}
	for _, w := range x.RefusedWrites(step) {
		all.Insert(x.Gist(w.Request.Message))
	}
	return all
}

// HasTrouble reports whether a reconcile keeps failing after a step, or the server has refused a write in it.
func (x Exhibit) HasTrouble(step int) bool {
	return len(x.Failing(step))+len(x.RefusedWrites(step)) > 0
}

// HasNewTrouble is [Exhibit.HasTrouble] without the trouble that the plain sample has too.
func (x Exhibit) HasNewTrouble(step int) bool {
	return !x.Plain().troubles(x.Case.Sample.CreateStep()).IsSuperset(x.troubles(step))
}

// Warnings returns the messages of the operator's Warning events in a step, by their reasons.
func (x Exhibit) Warnings(step int) map[string]string {
	warnings := map[string]string{}
	for _, record := range x.Run.During(step) {
		var stored []byte
		if c := record.Change; c != nil && facts.IsEvent(c.Object) && x.Run.ByOperator(x.Run.WriterOf(record)) {
			stored = c.After
		} else if w := record.Request; w != nil && facts.IsEvent(w.Object) && w.Denied() && x.Run.ByOperator(record) {
			stored = w.Body // the operator has objected, even if its role keeps that from being seen
		}
		if event := codec.Fields(stored); event["type"] == corev1.EventTypeWarning {
			warnings[fmt.Sprint(event["reason"])] = fmt.Sprint(cmp.Or(event["message"], event["note"]))
		}
	}
	return warnings
}

// Warning returns a Warning event of a step that the plain sample does not get, or "".
func (x Exhibit) Warning(step int) string {
	warnings, usual := x.Warnings(step), x.Plain().Warnings(x.Case.Sample.CreateStep())
	for _, reason := range slices.Sorted(maps.Keys(warnings)) {
		if _, isUsual := usual[reason]; !isUsual {
			return fmt.Sprintf("the event %s: %s", reason, warnings[reason])
		}
	}
	return ""
}

// Objection returns what the operator says against a step, or "". That is a new Warning event, or a condition that
// is true for the plain sample and now is not. Where the sample has a condition for being ready, only that one counts.
func (x Exhibit) Objection(step int) string { return x.ObjectionIn(x.Sample(step), step) }

// ObjectionIn is [Exhibit.Objection] with the conditions of another object of the sample's kind.
func (x Exhibit) ObjectionIn(object *unstructured.Unstructured, step int) string {
	if warning := x.Warning(step); warning != "" {
		return warning
	}
	usual := x.Plain().Sample(x.Case.Sample.CreateStep())
	readiness, _ := facts.Readiness(usual)
	now := facts.Conditions(object)
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if (readiness == "" || name == readiness) && facts.Conditions(usual)[name]["status"] == "True" && now[name]["status"] != "True" {
			return fmt.Sprintf("the condition %s=%v: %v", name, now[name]["status"], cmp.Or(now[name]["message"], now[name]["reason"]))
		}
	}
	return ""
}

// Unready returns why the operator may be waiting even with the plain sample, or "".
func (e *Evidence) Unready() string {
	plain, step := e.Plain(), e.Case.Sample.CreateStep()
	condition, ready := facts.Readiness(plain.Sample(step))
	// An operator that has never decided the condition, and does not ask to look again, waits for nothing.
	last, _ := plain.LastReconcile(step)
	isUndecided := facts.Conditions(plain.Sample(step))[condition]["status"] == "Unknown" && last.Result != nil && !last.Requeue && last.RequeueAfter == 0
	switch {
	case ready:
		return ""
	case e.Case.Sample.Pods == plan.PodsHeld && plain.HasWorkloads():
		return "its pods cannot run"
	case condition != "" && !isUndecided:
		return "its condition " + condition + " is not true"
	case facts.IsPending(plain.Sample(step)):
		return "its phase stays Pending"
	case plain.HasTrouble(step):
		return "its reconciles keep failing"
	}
	// What it seeks even without a sample, as for telemetry, holds up no reconcile that succeeds.
	for _, address := range plain.sought(step) {
		if !slices.Contains(plain.sought(0), address) {
			return "the operator cannot reach " + address
		}
	}
	return ""
}

// UnexplainedFailure returns the error with which a found sample keeps failing as it is, unless something is known to be missing. Otherwise it is "".
func (e *Evidence) UnexplainedFailure() string {
	s := e.Case.Sample
	failing := e.Plain().Failing(s.CreateStep())
	if !s.Found || len(failing) == 0 || facts.Lack(failing[0].Error) != "" || s.Pods == plan.PodsHeld {
		return ""
	}
	return e.Hider.Hide(failing[0].Error)
}

// OutOfReach returns the first thing that the operator has sought in vain in a step because the cluster is a test's, or "".
func (x Exhibit) OutOfReach(step int) string { return cmp.Or(x.sought(step)...) }

// sought returns all those things. Each is an address beyond the fence, or the inside of a simulated pod.
func (x Exhibit) sought(step int) (all []string) {
	for _, record := range x.Run.Own(x.Run.During(step)) {
		if record.Mark != nil && record.Mark.Kind == history.DialRefused {
			all = append(all, record.Mark.Text)
		}
		if w := record.Request; w != nil && w.Resource == "pods" && slices.Contains([]string{"exec", "log", "attach", "portforward"}, w.Subresource) && w.Code == http.StatusBadRequest {
			all = append(all, "the containers of its pods")
		}
	}
	return all
}
