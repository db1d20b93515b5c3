package replica

import (
	"context"
	"errors"
	"time"

	"k8s.io/utils/clock"

	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/harness"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/run/goroutines"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// Of returns the replica whose Setup, reconciler, runnable or webhook was given ctx, or nil.
func Of(ctx context.Context) *Replica {
	r, _ := harness.Of(ctx).(*Replica)
	return r
}

// StartWith has start called in place of the manager's Start. It is for use in Setup.
func (r *Replica) StartWith(start func(context.Context) error) error {
	if poll.Closed(r.setUp) {
		return errors.New("the manager has been started already; call StartWith in Setup")
	}
	r.start.Store(start)
	return nil
}

// Clock returns the cluster's clock, with timers that end with the replica.
func (r *Replica) Clock() clock.WithTickerAndDelayedExecution {
	r.usesClock.Store(true)
	return r.clock()
}

// spawn runs a timer's function as one of the replica's goroutines.
func (r *Replica) spawn(fn func()) {
	r.cfg.Tap.Activity().Add()
	started := make(chan struct{})
	go r.goroutines.Run(func() {
		close(started)
		catch.Run("a timer's function in "+r.cfg.Name, fn, r.report)
	})
	<-started
}

// Busy records work that cannot be seen, until done is called.
func (r *Replica) Busy(what string) (done func()) {
	remove := r.busy.Add(what)
	r.cfg.Tap.Activity().Add()
	return func() {
		r.cfg.Tap.Activity().Add()
		remove()
	}
}

// Declared returns the work that has been recorded with [Replica.Busy].
func (r *Replica) Declared() []string { return r.busy.All() }

// Resyncs returns the period with which each informer of the replica's cache repeats its objects.
func (r *Replica) Resyncs() []time.Duration { return r.resyncs.All() }

// Queues returns the trackers of the replica's controllers.
func (r *Replica) Queues() []*queues.Tracker { return r.queues.All() }

// Goroutines returns the replica's goroutines.
func (r *Replica) Goroutines() *goroutines.Group { return r.goroutines }
