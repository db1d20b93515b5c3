// Package always checks an invariant in every state that a cluster goes through.
//
// It starts from one read of etcd, and applies the history's changes to that one
// by one. So it makes no request to the API server, and holds up no write.
package always

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

const (
	// collectEvery is short enough that the history forgets nothing meanwhile.
	collectEvery = 50 * time.Millisecond
	startLimit   = time.Minute
	catchUpLimit = 3 * time.Minute
)

// Check returns an error if the state that its reader shows breaks the invariant.
type Check = func(context.Context, client.Reader) error

// Watcher checks one invariant, until it is broken or stopped.
type Watcher struct {
	cluster *running.Cluster
	feed    *store.Feed
	check   Check
	state   *state
	// wasReset is set if the last change in state was a Reset's.
	wasReset bool
	cancel   context.CancelFunc
	more     poll.Signal
	done     chan struct{} // closed when no more is checked
	// failure is set before done is closed. It is a *Violation, or why not all could be checked.
	failure error

	mu        sync.Mutex
	collected history.Seq
	lost      bool
	queue     []*history.Record // changes
	resets    []reset
	checked   history.Revision
}

// reset has the revisions that are a Reset's own: those above from, up to to.
type reset struct{ from, to history.Revision }

// unfinished is the end of a Reset that is under way.
const unfinished = math.MaxInt64

// Start checks the present state, and each later one, in the background. If
// failed is not nil, it gets the failure as soon as that is known.
func Start(ctx context.Context, c *running.Cluster, check Check, failed func(error)) (*Watcher, error) {
	if check == nil {
		return nil, errors.New("the check is nil")
	}
	storage, err := c.Storage()
	if err != nil {
		return nil, fmt.Errorf("checking every state needs the cluster's storage: %w", err)
	}
	w := &Watcher{cluster: c, feed: storage.Feed, check: check, more: poll.NewSignal(), done: make(chan struct{})}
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
	go w.keepCollecting(ctx)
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

// keepCollecting is apart from the checks, so that a slow one loses no state.
func (w *Watcher) keepCollecting(ctx context.Context) {
	for poll.Pause(ctx, collectEvery) == nil {
		w.collect()
	}
}

// collect returns the revision of the last change that waits to be checked, or 0.
func (w *Watcher) collect() history.Revision {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.more.Send()
	records, complete := w.cluster.History().Since(w.collected)
	w.lost = w.lost || !complete
	for _, r := range records {
		w.collected = r.Seq
		switch {
		case r.Change != nil:
			w.queue = append(w.queue, r)
		case r.Mark == nil:
		case r.Mark.Kind == history.ResetBegan:
			w.resets = append(w.resets, reset{r.Mark.Revision, unfinished})
		case r.Mark.Kind == history.ResetEnded && len(w.resets) > 0:
			w.resets[len(w.resets)-1].to = r.Mark.Revision
		}
	}
	if len(w.queue) == 0 {
		return 0
	}
	return w.queue[len(w.queue)-1].Change.Revision
}

var errLost = errors.New("the cluster has changed too fast for its history, so not every state could be checked")

// next returns the oldest change that can be judged, or nil, and whether it is a Reset's.
func (w *Watcher) next() (change *history.Record, byReset bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lost {
		return nil, false, errLost
	}
	if len(w.queue) == 0 {
		return nil, false, nil
	}
	revision := w.queue[0].Change.Revision
	for len(w.resets) > 0 && w.resets[0].to < revision {
		w.resets = w.resets[1:]
	}
	byReset = len(w.resets) > 0 && w.resets[0].from < revision
	if byReset && w.resets[0].to == unfinished {
		return nil, false, nil
	}
	return w.queue[0], byReset, nil
}

// passed takes the change that has been judged, if any, off the queue.
func (w *Watcher) passed(revision history.Revision, dequeue bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.checked = max(w.checked, revision)
	if dequeue {
		w.queue[0], w.queue = nil, w.queue[1:]
	}
}

func (w *Watcher) run(ctx context.Context, base history.Revision) error {
	if err := w.judge(ctx, nil); err != nil {
		return err
	}
	w.passed(base, false)
	for ctx.Err() == nil {
		r, byReset, err := w.next()
		if err != nil {
			return err
		}
		if r == nil {
			_ = poll.Receive(ctx, w.more) // the loop sees the end of ctx
			continue
		}
		if r.Change.Revision > base {
			if err := w.step(ctx, r, byReset); err != nil {
				return err
			}
		}
		w.passed(r.Change.Revision, true)
	}
	return nil
}

func (w *Watcher) step(ctx context.Context, change *history.Record, byReset bool) error {
	if w.wasReset && !byReset {
		// No verdict is passed on what a Reset has left, but the check may read other kinds in that state.
		_ = w.call(ctx)
	}
	w.wasReset = byReset
	matters := w.state.apply(change.Change)
	if matters && !byReset {
		return w.judge(ctx, change)
	}
	return nil
}

func (w *Watcher) call(ctx context.Context) error {
	return catch.Call("the check of an invariant", func() error { return w.check(ctx, w.state) })
}

func (w *Watcher) judge(ctx context.Context, change *history.Record) error {
	err := w.call(ctx)
	if err == nil || ctx.Err() != nil {
		return nil
	}
	return w.explain(ctx, change, err)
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
	last := max(w.collect(), 1)
	return poll.Until(ctx, func(context.Context) error {
		if poll.Closed(w.done) {
			return nil
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.checked < last || w.lost {
			return fmt.Errorf("the check of an invariant has not returned, with %d more states to go", len(w.queue))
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
