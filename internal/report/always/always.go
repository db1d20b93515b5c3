// Package always checks an invariant in every state that a cluster goes through.
//
// It starts from one read of etcd, and applies the history's changes to that one
// by one. So it makes no request to the API server, and holds up no write.
package always

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/report/diagnose"
	"github.com/steadyenv/steadyenv/internal/report/story"
)

const (
	// collectEvery is short enough that the history forgets nothing meanwhile.
	collectEvery = 50 * time.Millisecond
	startLimit   = time.Minute
	catchUpLimit = 3 * time.Minute
)

// ObjectCheck returns an error if one object breaks the invariant, in the state that its reader shows.
type ObjectCheck = func(context.Context, client.Reader, client.Object) error

// Watcher checks one invariant, until it is broken or stopped.
type Watcher struct {
	cluster *running.Cluster
	feed    *store.Feed
	// each, if it is not nil, is an object of the kind that the invariant is checked for object by object.
	each   client.Object
	check  ObjectCheck
	state  *state
	cancel context.CancelFunc
	done   chan struct{} // closed when no more is checked
	// failure is set before done is closed. It is a *Violation, or why not all could be checked.
	failure error
	// queue has the changes and the marks of Resets, in their order. A nil record stands for those that the history has lost.
	queue workqueue.TypedInterface[*history.Record]
	// judged counts the state at the start and the records from the queue that have been dealt with.
	judged atomic.Int64

	mu        sync.Mutex
	collected history.Seq
	queued    int64
}

// Start checks the present state, and each later one, in the background. If
// failed is not nil, it gets the failure as soon as that is known.
func Start(ctx context.Context, c *running.Cluster, check func(context.Context, client.Reader) error, failed func(error)) (*Watcher, error) {
	return StartEach(ctx, c, nil, func(ctx context.Context, r client.Reader, _ client.Object) error { return check(ctx, r) }, failed)
}

// StartEach is [Start] for an invariant of each object of a kind. With a nil kind, the check is called once for a state, without an object.
func StartEach(ctx context.Context, c *running.Cluster, kind client.Object, check ObjectCheck, failed func(error)) (*Watcher, error) {
	storage, err := c.Storage()
	if err != nil {
		return nil, fmt.Errorf("checking every state needs the cluster's storage: %w", err)
	}
	w := &Watcher{cluster: c, feed: storage.Feed, each: kind, check: check, queue: workqueue.NewTyped[*history.Record](), done: make(chan struct{})}
	reading, cancel := poll.Within(ctx, startLimit)
	defer cancel()
	var base history.Revision
	// A Reset that is under way would have its first mark before our first record.
	err = running.Exclusively(reading, []*running.Cluster{c}, func() (err error) {
		var records []store.Record
		w.collected = history.Now()
		records, base, err = storage.Etcd.State(reading)
		w.state = newState(c.Describe().Scheme, records)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading the state of cluster %q: %w", c.Name(), err)
	}
	ctx, w.cancel = context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, w.queue.ShutDown)
	w.keepCollecting(ctx)
	go func() {
		defer close(w.done)
		defer w.cancel()
		w.failure = w.run(ctx, base)
		if w.failure != nil && failed != nil {
			failed(w.failure)
		}
	}()
	return w, nil
}

// keepCollecting runs beside the checks, so that a slow check loses no state. Settle knows its timer by its function, and disregards it.
func (w *Watcher) keepCollecting(ctx context.Context) {
	if ctx.Err() == nil {
		w.collect()
		time.AfterFunc(collectEvery, func() { w.keepCollecting(ctx) })
	}
}

// collect fills the queue, and returns how many records have entered it so far.
func (w *Watcher) collect() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	records, complete := w.cluster.History().Since(w.collected)
	if !complete {
		w.queue.Add(nil)
		w.queued++
	}
	for _, r := range records {
		w.collected = r.Seq
		if r.Change != nil || r.Mark != nil && (r.Mark.Kind == history.ResetBegan || r.Mark.Kind == history.ResetEnded) {
			w.queue.Add(r)
			w.queued++
		}
	}
	return w.queued
}

// run judges the state at the revision base, and each later one.
func (w *Watcher) run(ctx context.Context, base history.Revision) error {
	// due has the subjects that have not been checked since the last change that concerns them.
	due, resource := sets.New(wholeCluster), ""
	if w.each != nil {
		k, objects, err := reader{state: w.state}.objectsOf(w.each)
		if err != nil {
			return err
		}
		due, resource = sets.New[client.ObjectKey](), k.stored()
		for _, e := range objects {
			due.Insert(e.key)
		}
	}
	err, resetting := w.judge(ctx, due, nil), false
	for err == nil {
		w.judged.Add(1)
		r, ended := w.queue.Get()
		switch {
		case ended || ctx.Err() != nil:
			return nil
		case r == nil:
			return errors.New("the cluster has changed too fast for its history, so not every state could be checked")
		case r.Mark != nil:
			if resetting = r.Mark.Kind == history.ResetBegan; !resetting {
				_ = w.call(ctx, due) // what a Reset has left is not judged, but the check may read other objects in that state
			}
		case r.Change.Revision > base:
			maps.Copy(due, w.state.apply(r.Change))
			if r.Change.Resource == resource {
				due.Insert(client.ObjectKey{Namespace: r.Change.Namespace, Name: r.Change.Name})
			} else if w.each == nil && len(w.state.readers) == 0 {
				due.Insert(wholeCluster)
			}
			if !resetting {
				err = w.judge(ctx, due, r)
			}
		}
		w.queue.Done(r)
	}
	return err
}

// call checks all the subjects in due, in the order of their names, and empties that set. It returns the first error.
func (w *Watcher) call(ctx context.Context, due sets.Set[client.ObjectKey]) (first error) {
	defer clear(due)
	for _, subject := range slices.SortedFunc(maps.Keys(due), compareKeys) {
		r := reader{w.state, subject}
		first = cmp.Or(first, catch.Call("the check of an invariant", func() error {
			if w.each == nil {
				return w.check(ctx, r, nil)
			}
			obj := w.each.DeepCopyObject().(client.Object)
			if err := r.Get(ctx, subject, obj); err != nil {
				return client.IgnoreNotFound(err)
			}
			if err := w.check(ctx, r, obj); err != nil {
				return fmt.Errorf("for %s: %w", strings.TrimPrefix(subject.String(), "/"), err)
			}
			return nil
		}))
	}
	return first
}

func (w *Watcher) judge(ctx context.Context, due sets.Set[client.ObjectKey], change *history.Record) error {
	if err := w.call(ctx, due); err != nil && ctx.Err() == nil {
		return w.explain(ctx, change, err)
	}
	return nil
}

// CatchUp returns when every state so far has been checked, or one has failed.
// Its error says only why it could not wait for that.
func (w *Watcher) CatchUp(ctx context.Context) error {
	ctx, cancel := poll.Within(ctx, catchUpLimit)
	defer cancel()
	// A cluster that has ended has no more states, and has been reported if it died.
	if w.cluster.Ended() == nil {
		if err := w.feed.CatchUp(ctx); err != nil && w.cluster.Ended() == nil {
			return err
		}
	}
	states := 1 + w.collect()
	return poll.Until(ctx, func(context.Context) error {
		if left := states - w.judged.Load(); left > 0 && !poll.Closed(w.done) {
			return fmt.Errorf("the check of an invariant has not returned, with %d more states to go", left)
		}
		return nil
	})
}

// Stop checks the states so far, and no later one. It returns the violation, if
// there was one, or else an error if not every state could be checked.
func (w *Watcher) Stop(ctx context.Context) (violation *Violation, err error) {
	err = w.CatchUp(ctx)
	w.cancel()
	if err != nil {
		return nil, err
	}
	ctx, cancel := poll.Within(ctx, catchUpLimit)
	defer cancel()
	if err := poll.Receive(ctx, w.done); err != nil {
		return nil, fmt.Errorf("the check of an invariant ignores its cancelled context: %w", err)
	}
	if errors.As(w.failure, &violation) {
		return violation, nil
	}
	return nil, w.failure
}

// Violation is the first state in which a check has failed.
type Violation struct {
	// Err wraps the error that the check has returned.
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

// records returns the records that are about the cluster, with the requests and reconciles by which other clusters' operators may have written an object to it.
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
