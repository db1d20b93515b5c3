package timeline

import (
	"encoding/json"
	"io"
	"time"

	"cmp"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/story"
)

// saved is a record as it goes to a file: with its object decoded, and without a request's body or a Secret's values.
type saved struct {
	Seq       history.Seq
	Time      time.Time
	Cluster   string
	Actor     *history.Actor     `json:",omitempty"`
	Request   *history.Request   `json:",omitempty"`
	Change    *savedChange       `json:",omitempty"`
	Event     *history.Event     `json:",omitempty"`
	Reconcile *history.Reconcile `json:",omitempty"`
	Result    *history.Result    `json:",omitempty"`
	Line      *history.Line      `json:",omitempty"`
	Mark      *history.Mark      `json:",omitempty"`
}

type savedChange struct {
	history.Object
	Revision history.Revision
	// Writer is the request that has made the change, where one is known.
	Writer history.Seq `json:",omitempty"`
	After  story.Object
}

func writeHistory(w io.Writer, s *story.Story, since history.Seq) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	for _, r := range s.After(since) {
		out := saved{Seq: r.Seq, Time: r.Time, Cluster: r.Cluster, Actor: r.Actor, Event: r.Event, Reconcile: r.Reconcile}
		switch {
		case r.Request != nil:
			request := *r.Request
			request.Body, request.Message, request.Warnings = nil, s.Hide(request.Message), nil
			for _, warning := range r.Request.Warnings {
				request.Warnings = append(request.Warnings, s.Hide(warning))
			}
			out.Request = &request
		case r.Change != nil:
			out.Change = &savedChange{r.Change.Object, r.Change.Revision, cmp.Or(s.WriterOf(r), &history.Record{}).Seq, s.Stored(r)}
		case r.Result != nil:
			result := *r.Result
			result.Error, out.Result = s.Hide(result.Error), &result
		case r.Line != nil:
			out.Line = &history.Line{Text: s.Hide(r.Line.Text)}
		case r.Mark != nil:
			mark := *r.Mark
			mark.Text, out.Mark = s.Hide(mark.Text), &mark
		}
		if err := encoder.Encode(out); err != nil {
			return err
		}
	}
	return nil
}
