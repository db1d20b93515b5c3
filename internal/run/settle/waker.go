package settle

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/caller"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// After a write, caches in the test's process follow within milliseconds. So a
// waker wakes again after this time, and then after five times as long each time.
const firstEcho = 5 * time.Millisecond

// blindPause is the longest sleep beside a cluster that shows no writes.
const blindPause = 25 * time.Millisecond

// Waker sleeps until one of some clusters has been written to.
type Waker struct {
	clusters []*running.Cluster
	writes   []<-chan struct{}
	echo     time.Duration
	// looked is the history's place when the caller's latest look began, and writingLooks counts the looks in a row that have written.
	looked       history.Seq
	writingLooks int
}

// NewWaker returns a waker that counts the writes from now on.
func NewWaker(clusters []*running.Cluster) *Waker {
	w := &Waker{clusters: clusters, echo: firstEcho}
	w.arm()
	return w
}

func (w *Waker) arm() {
	w.writes, w.looked = nil, history.Now()
	for _, c := range w.clusters {
		if storage, err := c.Storage(); err == nil {
			w.writes = append(w.writes, storage.Feed.Next())
		}
	}
}

// Sleep returns when there has been a write since the last call, or at the
// latest after longest. It returns the cause if ctx has ended.
//
// A caller that writes in look after look is not woken, since it would wake itself, directly or through an operator's answer.
// Once the caller has had its looks at the latest write, the keys that event handlers have delayed are made due early.
func (w *Waker) Sleep(ctx context.Context, longest time.Duration) error {
	if w.writingLooks++; !w.callerHasWritten() {
		w.writingLooks = 0
	}
	if w.writingLooks > 1 {
		w.writes, w.echo = nil, time.Hour
	} else if len(w.writes) < len(w.clusters) {
		longest = min(longest, blindPause)
	}
	if w.echo > firstEcho {
		var hastening sync.WaitGroup
		defer hastening.Wait()
		asleep, wake := context.WithCancel(ctx)
		defer wake()
		hastening.Go(func() { hastenBatches(asleep, w.clusters) })
	}
	written, err := poll.PauseOrAny(ctx, min(w.echo, longest), w.writes)
	w.echo = min(5*w.echo, time.Hour)
	if written {
		w.echo = firstEcho
	}
	w.arm()
	return err
}

// callerHasWritten reports whether the calling goroutine has changed an object since the last sleep.
func (w *Waker) callerHasWritten() bool {
	self := caller.Goroutine()
	return slices.ContainsFunc(w.clusters, func(c *running.Cluster) bool {
		return slices.ContainsFunc(c.Test().Records(w.looked), func(r *history.Record) bool {
			return r.Goroutine == self && r.Request != nil && r.Request.Stored && (r.Request.Revision == 0 || r.Request.Revision != r.Request.Expected)
		})
	})
}

// hastenBatches makes the earliest batch due whenever the operators have nothing else to do, until ctx ends.
func hastenBatches(ctx context.Context, clusters []*running.Cluster) {
	s := newOnlooker(clusters, history.Operator)
	for {
		v := s.view()
		changes := v.changes()
		pause := time.Hour
		if batches := v.delayed(queues.Batched); len(batches) > 0 {
			pause = time.Millisecond
			why, err := s.lookWith(ctx, v, s.checkRequests, s.checkQueues, s.checkWatches, s.checkAgents, s.checkQueues)
			if err == nil && why.idle() && ctx.Err() == nil {
				slices.MinFunc(batches, byTimeLeft).Fire()
			}
		}
		if _, err := poll.PauseOrAny(ctx, pause, changes); err != nil {
			return
		}
	}
}
