package search

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// Recording is what has happened in a run. It does not change, and is safe for concurrent use.
type Recording struct {
	// Index has the run's records alone.
	*history.Index
	// Steps has those that were begun, with the operator's start first.
	Steps []StepRecord
	// Failures are panics, exits, denied requests, a broken Always or Check, a failed step, and not settling.
	Failures []Difference
	// Err is the error behind a failed step or wait.
	Err error
	// Skipped is set if a step has returned [ErrSkip].
	Skipped bool

	actors sets.Set[*history.Actor]
	// log is the operator's, in a replay.
	log []string
}

// StepRecord is how one step went.
type StepRecord struct {
	Name string
	// The step's records are those after Began, up to Ended.
	Began, Ended history.Seq
	Took         time.Duration
	MovedClock   bool
	// Watched has the resources that the operator watches at the step's end.
	Watched sets.Set[string]

	// finished is set if the operator had no work left at the step's end.
	finished bool
	state    *compare.State
}

// label reads like "2, resize".
func (s StepRecord) label(n int) string { return strings.TrimSuffix(fmt.Sprint(n, ", ", s.Name), ", ") }

// StepName reads like "step 2 (resize)".
func (r *Recording) StepName(n int) string {
	switch {
	case n == 0:
		return "the operator's start"
	case n >= len(r.Steps) || r.Steps[n].Name == "":
		return fmt.Sprint("step ", n)
	}
	return fmt.Sprintf("step %d (%s)", n, r.Steps[n].Name)
}

// IsSound reports whether the run has neither failed nor been skipped.
func (r *Recording) IsSound() bool { return len(r.Failures) == 0 && !r.Skipped }

// Last returns the last step that was begun.
func (r *Recording) Last() int { return len(r.Steps) - 1 }

// During returns the records of a step.
func (r *Recording) During(step int) []*history.Record {
	records := r.After(r.Steps[step].Began)
	return records[:len(records)-len(r.After(r.Steps[step].Ended))]
}

// ByOperator reports whether a record's actor is the operator under test.
func (r *Recording) ByOperator(record *history.Record) bool {
	return record != nil && r.actors.Has(record.Actor)
}

// Changing returns the operator's writes in a step that have changed something, without its events.
func (r *Recording) Changing(step int) []*history.Record {
	return slices.DeleteFunc(slices.Clone(r.During(step)), func(w *history.Record) bool {
		return w.Request == nil || !w.Request.IsWrite() || !r.ByOperator(w) || isEvent(w.Request.Object) || len(r.ChangesOf(w)) == 0
	})
}

func isEvent(o history.Object) bool {
	return o.Resource == "events" || o.Resource == "events.events.k8s.io"
}

// Story returns a new story of the run.
func (r *Recording) Story() *story.Story { return story.New(r.Records) }

// State returns the objects that the run has changed, as they were after a step.
func (r *Recording) State(step int) *compare.State { return r.Steps[step].state }

func (r *Recording) end() *compare.State { return r.State(r.Last()) }

var errForgotten = errors.New("one run makes more requests and changes than can be followed; make it smaller")

// SoFar returns the run up to now.
func (t *Trial) SoFar(ctx context.Context) (*Recording, error) {
	if len(t.recording.Steps) == 0 {
		return nil, errors.New("the run has not begun")
	}
	if err := t.record(ctx); err != nil {
		return nil, err
	}
	r := t.recording
	r.Steps, r.Failures = slices.Clone(r.Steps), slices.Clone(r.Failures)
	return &r, nil
}

// record brings the recording up to date. It keeps what it has, so that the history may forget that.
func (t *Trial) record(ctx context.Context) error {
	if err := t.lab.storage.Feed.CatchUp(ctx); err != nil {
		return err
	}
	r, since := &t.recording, t.began
	var known []*history.Record
	if r.Index != nil && len(r.Records) > 0 {
		known, since = r.Records, r.Records[len(r.Records)-1].Seq
	}
	records, complete := t.lab.running.History().Since(since)
	if r.Index == nil || len(records) > 0 {
		r.Index = history.NewIndex(slices.Concat(known, records))
	}
	step := &r.Steps[r.Last()]
	step.Ended = history.Now()
	step.state = t.states.After(r.writes())
	if !complete {
		return errForgotten
	}
	return nil
}

// writes returns the run's changes, without events and the leases of elections and nodes.
func (r *Recording) writes() (writes []compare.Write) {
	step := 0
	for _, record := range r.Records {
		for step < r.Last() && record.Seq > r.Steps[step+1].Began {
			step++
		}
		if record.Change == nil || isEvent(record.Change.Object) {
			continue
		}
		w := compare.Write{Change: record.Change, By: history.System, Step: step}
		if writer := r.WriterOf(record); writer != nil && !writer.Request.Election {
			w.Subresource, w.IsDeletion = writer.Request.Subresource, strings.HasPrefix(writer.Request.Verb, "delete")
			if r.ByOperator(writer) || writer.Actor.Role == history.Test {
				w.By = writer.Actor.Role
			}
		}
		if w.By != history.System || !story.IsRoutine(w.Object) {
			writes = append(writes, w)
		}
	}
	return writes
}

// api returns a client, whose requests are not recorded, for the resource and namespace of an object.
func (t *Trial) api(o history.Object) (dynamic.ResourceInterface, error) {
	resource, err := t.Client.RESTMapper().ResourceFor(schema.ParseGroupResource(o.Resource).WithVersion(""))
	if err != nil {
		return nil, err
	}
	return t.lab.running.Clients().Dynamic.Resource(resource).Namespace(o.Namespace), nil
}

func (t *Trial) fetcher(ctx context.Context) func(history.Object) *unstructured.Unstructured {
	return func(o history.Object) *unstructured.Unstructured {
		api, err := t.api(o)
		if err != nil {
			return nil
		}
		object, _ := api.Get(ctx, o.Name, metav1.GetOptions{}) // without it, only whether it exists is compared
		return object
	}
}
