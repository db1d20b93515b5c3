package played

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
)

// fields is a run without its methods for JSON.
type fields Run

// saved is the stored form of a run.
type saved struct {
	*fields
	Records   []*history.Record
	Operators []history.Actor
}

// MarshalJSON implements [json.Marshaler]. Use [Run.Hidden] first, or the result has the values of Secrets.
func (r *Run) MarshalJSON() ([]byte, error) {
	s := saved{fields: (*fields)(r), Records: r.Records}
	for actor := range r.operators {
		s.Operators = append(s.Operators, *actor)
	}
	return json.Marshal(s)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (r *Run) UnmarshalJSON(data []byte) error {
	*r = *New(nil)
	s := saved{fields: (*fields)(r)}
	if err := kjson.Unmarshal(data, &s); err != nil {
		return err
	}
	actors := map[history.Actor]*history.Actor{}
	for _, record := range s.Records {
		if actor := record.Actor; actor != nil {
			actors[*actor] = cmp.Or(actors[*actor], actor)
			record.Actor = actors[*actor]
		}
	}
	for _, actor := range s.Operators {
		r.AddOperator(cmp.Or(actors[actor], &actor))
	}
	steps, left := r.Steps, &history.Index{Records: s.Records}
	for n, step := range steps {
		r.Steps = steps[:n+1]
		r.Extend(left.Until(step.Ended), step.Ended)
		left.Records = left.After(step.Ended)
	}
	return nil
}

// Hidden returns a copy to be saved. It lacks the values of Secrets, and what no rule reads: log lines, informers' events and cached reads.
func (r *Run) Hidden(hider secrets.Hider) *Run {
	hide := func(data []byte, resource string) []byte {
		object := codec.Fields(data)
		if object == nil {
			return nil // what cannot be read cannot be hidden
		}
		unstructured.RemoveNestedField(object, "metadata", "managedFields")
		hider.HideIn(object, resource == secrets.Resource)
		data, _ = json.Marshal(object) // it has come from JSON
		return data
	}
	hidden := *r
	hidden.Index, hidden.Failures = &history.Index{}, slices.Clone(r.Failures)
	for i, f := range r.Failures {
		hidden.Failures[i].Text, hidden.Failures[i].Detail = hider.Hide(f.Text), hider.Hide(f.Detail)
	}
	for _, original := range r.Records {
		record := *original
		switch {
		case record.Line != nil, record.Event != nil, record.Request != nil && record.Request.Cached:
			continue
		case record.Change != nil:
			record.Change = ptr.To(*record.Change)
			record.Change.Before, record.Change.After = hide(record.Change.Before, record.Change.Resource), hide(record.Change.After, record.Change.Resource)
		case record.Request != nil:
			w := ptr.To(*record.Request)
			w.Body, w.Message, w.Warnings, record.Request = nil, hider.Hide(w.Message), nil, w
			for _, warning := range original.Request.Warnings {
				w.Warnings = append(w.Warnings, hider.Hide(warning))
			}
			if !w.Accepted() || len(w.Pruned()) > 0 || w.Verb == "create" && record.Actor.Role == history.Test || facts.IsWorkload(w.Resource) && w.Code == http.StatusCreated {
				w.Body = hide(original.Request.Body, w.Resource)
			}
		case record.Result != nil:
			record.Result = ptr.To(*record.Result)
			record.Result.Error = hider.Hide(record.Result.Error)
		}
		hidden.Records = append(hidden.Records, &record)
	}
	return &hidden
}
