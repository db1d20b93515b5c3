// Package played has the result of playing a plan: a run, which is plain data and can be saved and loaded.
package played

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// Run is what has happened in one playing of a plan. Once that has ended, it does not change, and is safe for concurrent use.
type Run struct {
	// Index has the run's records alone.
	*history.Index `json:"-"`
	// Steps has those that were begun, with the operator's start first.
	Steps []Step
	// Failures have ended the run in its last step.
	Failures []Failure `json:",omitempty"`
	// Skipped says why the plan could not be carried out, through no fault of the operator's.
	Skipped string `json:",omitempty"`
	// Blind is set if the operator's reconciles and timers could not be seen.
	Blind bool `json:",omitempty"`
	// Habits are those that the operator has shown in this run.
	Habits Habits `json:"-"`
	// Restless is what the operator has changed at every requeue.
	Restless []compare.Mask `json:",omitempty"`
	// Pins are the faults of the run's race, in Go.
	Pins []string `json:",omitempty"`

	operators sets.Set[*history.Actor]
	builder   facts.Builder
}

// Step is how one step went.
type Step struct {
	Name string
	// The step's records are those after Began, up to Ended.
	Began, Ended history.Seq
	MovedClock   bool `json:",omitempty"`
	// Finished is set if the operator had no work left at the step's end.
	Finished bool
	// Watched has the resources that the operator watches at the step's end.
	Watched []string
	// Target is the object that the step has found for its target.
	Target history.Object `json:",omitzero"`
	// Refusals has the server's words, by the index of the edit that it has refused in a dry run.
	Refusals map[int]string `json:",omitempty"`
	// Losses has what the object has lost in other versions.
	Losses []Loss `json:",omitempty"`
	// Log is the operator's, where that was asked for.
	Log []string `json:"-"`

	state *facts.State
}

// Loss is what goes wrong when an object is read in a version and written back: an error, or fields that change.
type Loss struct {
	Version, Error string
	Fields         []objdiff.Field
}

// Failure is something that ends a run.
type Failure struct {
	Kind FailureKind
	Text string
	// Object and Detail tell the failure from others of its kind. Either may be empty.
	Object history.Object
	Detail string
	// Source is the operator's line of code, where that is known.
	Source string
	// Focus is the record that shows it, or 0.
	Focus history.Seq
	// Unreadable is set if the operator has not settled because an informer cannot decode an object.
	Unreadable bool `json:",omitempty"`
}

// FailureKind tells failures apart.
type FailureKind string

// The values of [FailureKind].
const (
	Panicked        FailureKind = "panicked"
	Exited          FailureKind = "exited"
	Denied          FailureKind = "denied"
	Failing         FailureKind = "failing"
	Looping         FailureKind = "looping"
	Unsettled       FailureKind = "unsettled"
	StepFailed      FailureKind = "step failed"
	CheckFailed     FailureKind = "check failed"
	InvariantBroken FailureKind = "invariant broken"
)

// New returns a run without steps. fetch gets an object whose stored form cannot be read, and may be nil.
func New(fetch func(history.Object) *unstructured.Unstructured) *Run {
	return &Run{Index: history.NewIndex(nil), operators: sets.New[*history.Actor](), builder: facts.Builder{Fetch: fetch}}
}

// AddOperator has an actor count as the operator under test.
func (r *Run) AddOperator(actor *history.Actor) { r.operators.Insert(actor) }

// Extend adds records to the last step, which then ends at a place.
func (r *Run) Extend(records []*history.Record, ended history.Seq) {
	step := &r.Steps[r.Last()]
	step.Ended = ended
	if len(records) > 0 || step.state == nil {
		r.Index = history.NewIndex(slices.Concat(r.Records, records))
		step.state = r.builder.After(r.writes())
	}
}

// writes returns the run's changes, without events and the leases of elections and nodes.
func (r *Run) writes() (writes []facts.Write) {
	// Only its renewal shows that a lease is an election's, if the operator has not marked its requests.
	step, elections := 0, sets.New[history.Object]()
	for _, record := range r.Records {
		if w := record.Request; w != nil && w.Election && w.Verb != "get" {
			elections.Insert(w.Object)
		}
	}
	for _, record := range r.Records {
		for step < r.Last() && record.Seq > r.Steps[step+1].Began {
			step++
		}
		if record.Change == nil || facts.IsEvent(record.Change.Object) || elections.Has(record.Change.Object) {
			continue
		}
		w := facts.Write{Change: record.Change, By: history.System, Step: step}
		if writer := r.WriterOf(record); writer != nil {
			w.Subresource, w.IsDeletion = writer.Request.Subresource, strings.HasPrefix(writer.Request.Verb, "delete")
			if r.ByOperator(writer) || writer.Actor.Role == history.Test {
				w.By = writer.Actor.Role
			}
		}
		if w.By != history.System || !facts.IsRoutine(w.Object) {
			writes = append(writes, w)
		}
	}
	return writes
}

// StepName reads like "step 2 (resize)".
func (r *Run) StepName(n int) string {
	switch {
	case n == 0:
		return "the operator's start"
	case n >= len(r.Steps) || r.Steps[n].Name == "":
		return fmt.Sprint("step ", n)
	}
	return fmt.Sprintf("step %d (%s)", n, r.Steps[n].Name)
}

// Last returns the last step that was begun.
func (r *Run) Last() int { return len(r.Steps) - 1 }

// IsSound reports whether the run has neither failed nor been skipped.
func (r *Run) IsSound() bool { return len(r.Failures) == 0 && r.Skipped == "" }

// Passed reports whether the run has got through a step.
func (r *Run) Passed(step int) bool { return step < r.Last() || step == r.Last() && r.IsSound() }

// State returns the objects that the run has changed, as they were after a step. A step that was not begun has none.
func (r *Run) State(step int) *facts.State {
	if step > r.Last() || r.Steps[step].state == nil {
		return &facts.State{}
	}
	return r.Steps[step].state
}

// End returns the latest state that the run has recorded.
func (r *Run) End() *facts.State {
	for _, step := range slices.Backward(r.Steps) {
		if step.state != nil {
			return step.state
		}
	}
	return &facts.State{}
}

// During returns the records of a step.
func (r *Run) During(step int) []*history.Record {
	if step > r.Last() {
		return nil
	}
	records := r.After(r.Steps[step].Began)
	return records[:len(records)-len(r.After(r.Steps[step].Ended))]
}

// ByOperator reports whether a record's actor is the operator under test.
func (r *Run) ByOperator(record *history.Record) bool {
	return record != nil && r.operators.Has(record.Actor)
}

// Own returns those of the records whose actor is the operator under test.
func (r *Run) Own(records []*history.Record) []*history.Record {
	return slices.DeleteFunc(slices.Clone(records), func(record *history.Record) bool { return !r.ByOperator(record) })
}

// Changes returns what the operator has stored in a step, apart from events and leases.
func (r *Run) Changes(step int) []*history.Record {
	return slices.DeleteFunc(slices.Clone(r.During(step)), func(record *history.Record) bool {
		return record.Change == nil || facts.IsRoutineChange(record.Change) || !r.ByOperator(r.WriterOf(record))
	})
}

// Writes returns the operator's requests in a step that have changed something, apart from events.
func (r *Run) Writes(step int) []*history.Record {
	return slices.DeleteFunc(r.Own(r.During(step)), func(w *history.Record) bool {
		if w.Request == nil || !w.Request.IsWrite() || facts.IsEvent(w.Request.Object) {
			return true
		}
		isStoredCall := w.Request.IsCall() && w.Request.Stored
		return len(r.ChangesOf(w)) == 0 && !isStoredCall
	})
}

// Outcomes returns how each of the operator's keys has last been reconciled by the end of a step.
func (r *Run) Outcomes(step int) []facts.Outcome {
	if step > r.Last() {
		return nil
	}
	return facts.LastOutcomes(r.Index, r.Own(r.Until(r.Steps[step].Ended)))
}

// Fields returns what an update has changed. A creation and a deletion have none.
func Fields(change *history.Change) []objdiff.Field {
	before, _ := codec.Object(change.Before) // what is encrypted has no fields
	after, _ := codec.Object(change.After)
	if before == nil || after == nil {
		return nil
	}
	return objdiff.Changes(before.Object, after.Object)
}

// RefusedRequests lists, each on a new line, the operator's requests that were refused and have not succeeded since.
func (r *Run) RefusedRequests() (text string) {
	const most = 5
	refused := map[string]string{}
	for _, record := range r.Records {
		w := record.Request
		if w == nil || record.Actor.Role != history.Operator || w.Cached || facts.IsEvent(w.Object) {
			continue
		}
		delete(refused, w.String())
		if w.Code >= http.StatusBadRequest && (w.Verb != "get" && w.Verb != "delete" || w.Code != http.StatusNotFound) {
			refused[w.String()] = w.Message
		}
	}
	for _, request := range slices.Sorted(maps.Keys(refused))[:min(most, len(refused))] {
		text += fmt.Sprintf("\nthe server has refused its request to %s: %s", request, refused[request])
	}
	return text
}
