package operator

import (
	"context"
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/cluster"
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

// Settle returns when the operators on these clusters have finished. A plain Get and a plain
// assertion are then right, for "nothing happened" too. It waits for a minute unless ctx has
// a deadline. If it gives up, it returns an error that names what was still going on.
// It also fails beside a manager that the suite has started itself, whose work it cannot see.
//
// The clusters are settled when, at one moment, there is no work. These count as work:
//
//   - a write that a watch has not yet delivered, and a request that has no answer yet;
//   - a key that is queued or being reconciled;
//   - a retry, a RequeueAfter of up to 10 ms, and a delay of up to 5 s that an event handler
//     asks for, all of which Settle makes due at once;
//   - a goroutine of the operator that runs, or waits for the API server or for a cache;
//   - for up to 10 s, a goroutine that waits for another service's answer;
//   - for up to 1 s, a goroutine that sleeps, or that a reconcile has started;
//   - an informer that has lost its watch, and a request that was answered with Retry-After;
//   - a work queue that we cannot see into, or another process, until it has been silent for a moment;
//   - whatever the operator has declared with testhook.Busy.
//
// These do not:
//
//   - a longer RequeueAfter, and a timer of testhook.Clock; [FastForward] fires those;
//   - a key that has asked to be requeued ten times in a row while nothing changed;
//   - a ticker, a time.AfterFunc, and a goroutine that waits for a channel;
//   - an informer whose cluster is down, or whose kind does not exist;
//   - Kubernetes' own long timers, such as minReadySeconds and a CronJob's schedule.
func Settle(ctx context.Context, clusters ...*cluster.Cluster) error {
	return settling(ctx, "settling", clusters, func(ctx context.Context, all []*running.Cluster) error {
		return settle.Wait(ctx, all, settle.Options{})
	})
}

// FastForward moves the operators' time on by d. It fires the timers of their
// queues and of testhook.Clock that come due, in order, and settles before the first and
// after each. That ends a reconcile's wait on that clock too. The servers' time does not move, and
// time.Now moves only in a [Command]'s Package, whose sleeps, tickers and other timers are fired as well.
// It fails if no operator's timers are within its reach.
func FastForward(ctx context.Context, d time.Duration, clusters ...*cluster.Cluster) error {
	return settling(ctx, "fast-forwarding "+d.String(), clusters, func(ctx context.Context, all []*running.Cluster) error {
		return settle.FastForward(ctx, all, d, settle.Options{})
	})
}

// settling runs a wait as an operation on the clusters.
func settling(ctx context.Context, what string, clusters []*cluster.Cluster, wait func(context.Context, []*running.Cluster) error) error {
	all, err := running.All(clusters)
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return running.Do(ctx, what, all, func(ctx context.Context) error {
		if err := wait(ctx, all); err != nil {
			return err
		}
		return settle.Conclude(all)
	})
}
