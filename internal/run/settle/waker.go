package settle

import (
	"context"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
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
}

// NewWaker returns a waker that counts the writes from now on.
func NewWaker(clusters []*running.Cluster) *Waker {
	w := &Waker{clusters: clusters, echo: firstEcho}
	w.arm()
	return w
}

func (w *Waker) arm() {
	w.writes = nil
	for _, c := range w.clusters {
		if storage, err := c.Storage(); err == nil {
			w.writes = append(w.writes, storage.Feed.Next())
		}
	}
}

// Sleep returns when there has been a write since the last call, or at the
// latest after longest. It returns the cause if ctx has ended.
func (w *Waker) Sleep(ctx context.Context, longest time.Duration) error {
	if len(w.writes) < len(w.clusters) {
		longest = min(longest, blindPause)
	}
	written, err := poll.PauseOrAny(ctx, min(w.echo, longest), w.writes)
	if w.echo = min(5*w.echo, time.Hour); written {
		w.echo = firstEcho
	}
	w.arm()
	return err
}
