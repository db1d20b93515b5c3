package audit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// staleStatus is the check that observedGeneration, where the operator sets it, is current after a step.
func (s *subject) staleStatus(r *search.Recording, step int) *search.Difference {
	object := stored(r, step, s.key)
	if object == nil || s.waiting || s.unready {
		return nil
	}
	field := "status.observedGeneration"
	observed, _, _ := unstructured.NestedInt64(object.Object, "status", "observedGeneration")
	if observed == 0 {
		// A condition may tell of an earlier generation, as long as another is current.
		field = "status.conditions[*].observedGeneration"
		conditions, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
		for _, condition := range conditions {
			fields, _ := condition.(map[string]any)
			n, _ := fields["observedGeneration"].(int64)
			observed = max(observed, n)
		}
	}
	if observed == 0 || observed >= object.GetGeneration() {
		return nil
	}
	return &search.Difference{
		Key: fmt.Sprintf("%s of %s is behind", field, s.key.Resource), Grade: search.Wrong, Mask: compare.Mask{Resource: s.key.Resource, Field: field},
		Text: fmt.Sprintf("%s of %s stays at %d, and its generation is %d, so whoever waits for it waits for ever", field, s.title(), observed, object.GetGeneration()),
	}
}

var refusalWords = regexp.MustCompile(`(?i)refus|reject|cannot|can't|can not|unsupported|not ?(supported|allowed|permitted|possible|applied|found)|forbid|immutable|invalid|ignor|denied|declin|fail|error|unable|must `)

// objection returns what the operator says against a step, in an event or in the status of the
// object with that key, or "". What it also says in the usual run, if one is given, does not count.
func (s *subject) objection(r *search.Recording, step int, key history.Object, usual *search.Recording) string {
	known := sets.New[string]()
	var before *unstructured.Unstructured
	if usual != nil {
		before = stored(usual, usual.Last(), s.key)
		for _, event := range eventsIn(usual, usual.Records) {
			known.Insert(event.reason)
		}
	}
	for _, event := range eventsIn(r, r.During(step)) {
		if !known.Has(event.reason) && (event.warning || refusalWords.MatchString(event.reason+" "+event.message)) {
			return fmt.Sprintf("the event %s: %s", event.reason, event.message)
		}
	}
	statusOf := func(o *unstructured.Unstructured) map[string]any {
		if o == nil {
			return map[string]any{}
		}
		return map[string]any{"status": o.Object["status"]}
	}
	fields := objdiff.Changes(statusOf(before), statusOf(stored(r, step, key)))
	i := slices.IndexFunc(fields, func(f objdiff.Field) bool {
		text, _ := f.After.(string)
		turned := strings.HasSuffix(f.Path, "].status") && f.Before != nil && f.After != nil
		raised := strings.HasSuffix(f.Path, "].status") && text == "True" && refusalWords.MatchString(f.Path)
		return turned || raised || !strings.HasSuffix(f.Path, "].type") && refusalWords.MatchString(text)
	})
	if i < 0 {
		return ""
	}
	return r.Story().Hide(fmt.Sprintf("%s: %s", fields[i].Path, objdiff.Show(fields[i].After)))
}

type event struct {
	reason, message string
	warning         bool
}

// eventsIn returns the operator's events among some records of a run.
func eventsIn(r *search.Recording, records []*history.Record) (events []event) {
	tale := r.Story()
	for _, record := range records {
		if record.Change == nil || !strings.HasPrefix(record.Change.Resource, "events") {
			continue
		}
		if writer := r.WriterOf(record); writer != nil && r.ByOperator(writer) {
			fields := tale.Stored(record)
			events = append(events, event{fmt.Sprint(fields["reason"]), tale.Hide(fmt.Sprint(fields["message"])), fields["type"] == "Warning"})
		}
	}
	return events
}

// unlessStated makes a difference a note if the operator has said why.
func unlessStated(d *search.Difference, objection string) *search.Difference {
	if d == nil || objection == "" {
		return d
	}
	stated := note(d, "the operator refuses some specs, and says so")
	stated.Text += " (it says so in " + objection + ")"
	return stated
}

// reportsGeneration reports whether the sample's status has an observedGeneration anywhere.
func (s *subject) reportsGeneration() bool {
	object := stored(s.first, s.createStep(), s.key)
	return object != nil && strings.Contains(fmt.Sprint(object.Object["status"]), "observedGeneration")
}
