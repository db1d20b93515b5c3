package operator

import (
	"context"
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

// The reasons for which [Settle] gives up before its deadline. Tell them apart with errors.Is.
var (
	// ErrHeld means that the operators have done all they can, and a fault is keeping back the rest.
	ErrHeld = settle.ErrHeld
	// ErrFailing means that a reconcile failed each time it was retried.
	ErrFailing = settle.ErrFailing
	// ErrLoop means that an object is being written again and again.
	ErrLoop = settle.ErrLoop
)

// Settle returns when every operator on these clusters has seen all writes so far
// and has no work left, all at one moment. A plain Get and a plain assertion are
// then right, for "nothing happened" too. It waits for a minute unless ctx has a deadline.
//
// Retries, and delays of up to 5 s that event handlers ask for, count as work,
// and are made due at once. A RequeueAfter does not count; see [FastForward].
// docs/settling.md lists what else does not.
func Settle(ctx context.Context, clusters ...*cluster.Cluster) error {
	all, err := running.All(clusters)
	if err != nil {
		return fmt.Errorf("settling: %w", err)
	}
	return running.Do(ctx, "settling", all, func(ctx context.Context) error {
		return markSettled(all, settle.Wait(ctx, all, settle.Options{}))
	})
}

// FastForward moves the operators' time on by d. It fires the timers of their
// queues and of testhook.Clock that come due, in order, and settles before the first and
// after each. time.Now and the servers' time do not move.
func FastForward(ctx context.Context, d time.Duration, clusters ...*cluster.Cluster) error {
	all, err := running.All(clusters)
	if d < 0 {
		err = fmt.Errorf("%s is negative; only a Reset puts the clock back", d)
	}
	if err != nil {
		return fmt.Errorf("fast-forwarding: %w", err)
	}
	return running.Do(ctx, "fast-forwarding "+d.String(), all, func(ctx context.Context) error {
		return markSettled(all, settle.FastForward(ctx, all, d, settle.Options{}))
	})
}

// markSettled marks a wait that has succeeded, and returns its error.
func markSettled(clusters []*running.Cluster, err error) error {
	for _, c := range clusters {
		if err == nil {
			c.Test().Mark(history.Settled, "")
		}
	}
	return err
}
