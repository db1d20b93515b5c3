package always

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/report/diagnose"
	"github.com/steadyenv/steadyenv/internal/report/story"
)

// Violation is the first state in which a check has failed.
type Violation struct {
	// Err wraps the check's.
	Err error
	// Change has led to that state, and Cause says whose write it was. Both are empty for the state at the start.
	Change *history.Record
	Cause  string
}

func (v *Violation) Error() string {
	if v.Change == nil {
		return fmt.Sprintf("the invariant does not hold from the start: %v", v.Err)
	}
	return fmt.Sprintf("the invariant broke when %s: %v", v.Cause, v.Err)
}

func (v *Violation) Unwrap() error { return v.Err }

// answerLag is how long after a change its request may be recorded. One from a client without a tap never is.
const answerLag = 2 * time.Second

// explain names the write behind a change, and marks it in the history.
func (w *Watcher) explain(ctx context.Context, change *history.Record, err error) *Violation {
	if change == nil {
		return &Violation{Err: w.cluster.Hider().Wrap(err)}
	}
	ctx, cancel := context.WithDeadline(ctx, change.Time.Add(answerLag))
	defer cancel()
	_ = poll.Until(ctx, func(context.Context) error { // without its writer, a change is told alone
		if history.NewIndex(w.records(change.Change.Object)).WriterOf(change) == nil {
			return errors.New("not yet")
		}
		return nil
	})
	s := story.New(w.records(change.Change.Object), w.cluster.Hider())
	w.cluster.History().Add(history.Record{Mark: &history.Mark{Kind: history.Violated, Text: err.Error(), Request: cmp.Or(s.WriterOf(change), change).Seq}})
	return &Violation{w.cluster.Hider().Wrap(err), change, s.Hide(s.Cause(change))}
}

// records returns those that are about the cluster, with the requests and reconciles by which other clusters' operators may have written an object to it.
func (w *Watcher) records(object history.Object) []*history.Record {
	var logs []*history.Log
	for _, c := range diagnose.Clusters() {
		// The clusters of unrelated tests often have one name.
		if c.Name() != w.cluster.Name() {
			logs = append(logs, c.History())
		}
	}
	records, _ := history.Merge(0, logs...)
	records = slices.DeleteFunc(records, func(r *history.Record) bool {
		return r.Reconcile == nil && (r.Request == nil || r.Cluster != w.cluster.Name() || r.Request.Object != object)
	})
	own, _ := w.cluster.History().Since(0)
	records = slices.DeleteFunc(append(records, own...), func(r *history.Record) bool { return r.Request != nil && r.Cluster != w.cluster.Name() })
	slices.SortFunc(records, func(a, b *history.Record) int { return cmp.Compare(a.Seq, b.Seq) })
	return records
}
