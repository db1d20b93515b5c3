// Package reset takes clusters back to their checkpoints, and makes that final
// while operators run on them.
package reset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

const (
	// Limit is the deadline of a Reset whose context has none.
	Limit = 3 * time.Minute
	// rounds bounds how often we undo what the operators make of a Reset.
	rounds = 5
	// hastyRounds are those of them that end early at a failing reconcile.
	hastyRounds = 2
	// spareWrites is how many writes a round allows besides those that the undone objects explain.
	spareWrites = 200
)

// All resets the clusters together. mode says what becomes of their operators.
func All(ctx context.Context, clusters []*running.Cluster, mode running.PauseMode) error {
	return alone(ctx, "resetting", clusters, func(ctx context.Context) error {
		resume, err := running.Pause(ctx, mode, running.ListAll(clusters, history.Operator))
		if err == nil || mode == running.Restart {
			// An operator that has stopped with an error has stopped all the same.
			err = errors.Join(err, toCheckpoints(ctx, clusters, mode))
		}
		if err := errors.Join(err, resume(ctx)); err != nil || mode != running.Restart || len(running.ListAll(clusters, history.Operator)) == 0 {
			return err
		}
		if err := letFinish(ctx, clusters, settle.Options{}); err != nil {
			return fmt.Errorf("the restarted operators have not finished: %w", err)
		}
		return nil
	})
}

// alone runs an operation while no other runs on the clusters. It first refuses any cluster that cannot be reset.
func alone(ctx context.Context, what string, clusters []*running.Cluster, operation func(context.Context) error) error {
	return running.Do(ctx, what, clusters, func(ctx context.Context) error {
		for _, c := range clusters {
			if _, refusal := c.Storage(); refusal != nil {
				return refusal
			}
			if err := refuseBlocked(c); err != nil {
				return err
			}
		}
		ctx, cancel := poll.ByDefault(ctx, Limit)
		defer cancel()
		return running.Exclusively(ctx, clusters, func() error {
			for _, c := range clusters {
				if err := c.EndOutage(ctx); err != nil {
					return err
				}
			}
			return operation(ctx)
		})
	})
}

// refuseBlocked returns an error if a fault would keep one of the operators from seeing the cluster's new state.
func refuseBlocked(c *running.Cluster) error {
	for _, operator := range c.List(history.Operator) {
		o := operator.Observe()
		if fault := o.Tap.Blocking(o.Host); fault != nil {
			return fmt.Errorf("%w: %s is behind %s; remove that first", settle.ErrHeld, o.Tap.Actor().Name, fault)
		}
	}
	return nil
}

func toCheckpoints(ctx context.Context, clusters []*running.Cluster, mode running.PauseMode) error {
	operators := running.ListAll(clusters, history.Operator)
	settled := len(operators) == 0 || mode == running.Restart
	for round := 0; ; round++ {
		undone, err := catch.Map(ctx, -1, clusters, rewindOne)
		// A controller whose refusal stands in the checkpoint reports it again at each look.
		changed := slices.DeleteFunc(slices.Concat(undone...), func(key store.Key) bool { return key.Object().Resource == "events" })
		var restless rewind.Restless
		switch {
		case errors.As(err, &restless):
			return blameWriters(restless, operators)
		case err != nil:
			return err
		case settled && (round == 0 || len(changed) == 0):
		case round >= rounds && len(changed) > 0:
			return blameWriters(changed, operators)
		default:
			// An operator that sees a child go before its parent makes the child again. One
			// that writes far more than that is cut short, and named if it goes on like this.
			// The reconcile of such an orphan may fail for as long as it exists, so the first rounds do not wait for it to heal.
			hasty := round < hastyRounds && len(changed) > 0
			err := letFinish(ctx, clusters, settle.Options{MaxWrites: spareWrites + 2*len(changed), Hasty: hasty})
			settled = err == nil
			if settled || hasty && errors.Is(err, settle.ErrFailing) || errors.Is(err, settle.ErrLoop) && round < rounds {
				continue
			}
			return fmt.Errorf("the operators have not finished, and so may write again: %w", err)
		}
		return catch.Each(ctx, -1, clusters, func(ctx context.Context, c *running.Cluster) error {
			storage, _ := c.Storage()
			return storage.Rewinder.Compact(ctx)
		})
	}
}

// letFinish lets the operators finish. It tolerates only a reconcile that keeps failing.
func letFinish(ctx context.Context, clusters []*running.Cluster, opts settle.Options) error {
	ctx, cancel := poll.Within(ctx, settle.Limit)
	defer cancel()
	opts.Tolerant = true
	return settle.Wait(ctx, clusters, opts)
}

func rewindOne(ctx context.Context, c *running.Cluster) (changed []store.Key, err error) {
	storage, _ := c.Storage()
	checkpoint, system := c.Checkpoints.Top(), c.List(history.System)
	c.Clock().SetSkipped(checkpoint.Skipped)
	for _, component := range system {
		if forgetter, ok := component.(running.Forgetter); ok {
			forgetter.ForgetSince(checkpoint.Taken)
		}
	}
	if len(system) > 0 {
		if differences, err := storage.Rewinder.Differences(ctx, checkpoint.State); err != nil || len(differences) == 0 {
			return nil, err
		}
	}
	resume, err := running.Pause(ctx, running.Restart, system)
	if err == nil {
		changed, err = rewindMarked(ctx, c, checkpoint.State)
	}
	return changed, errors.Join(err, resume(ctx))
}

// rewindMarked sets the rewind's own changes apart in the history.
func rewindMarked(ctx context.Context, c *running.Cluster, state rewind.State) ([]store.Key, error) {
	storage, _ := c.Storage()
	mark := func(kind history.MarkKind) error {
		err := storage.Feed.CatchUp(ctx)
		c.History().Add(history.Record{Mark: &history.Mark{Kind: kind, Revision: storage.Feed.Reached()}})
		return err
	}
	if err := mark(history.ResetBegan); err != nil {
		return nil, errors.Join(err, mark(history.ResetEnded))
	}
	changed, err := storage.Rewinder.Rewind(ctx, state)
	return changed, cmp.Or(err, mark(history.ResetEnded))
}

// blameWriters names the operators, and their reconciles, that have written the keys.
func blameWriters(keys rewind.Restless, operators []running.Component) error {
	var writers []string
	for _, operator := range operators {
		index := history.Index{Records: operator.Observe().Tap.Records(0)}
		for _, r := range slices.Backward(index.Records) {
			w := r.Request
			if w == nil || !w.IsWrite() || !slices.ContainsFunc(keys, func(key store.Key) bool { return key.Object() == w.Object }) {
				continue
			}
			writer := r.Actor.Name
			if reconcile := index.At(w.Reconcile); reconcile != nil {
				writer += ", in " + reconcile.Reconcile.String()
			}
			writers = append(writers, writer)
			break
		}
	}
	who := "the writer is none of our operators"
	if len(writers) > 0 {
		who = "the writer is " + strings.Join(writers, ", and ")
	}
	return fmt.Errorf("%w; %s; stop it first, as Reset does, or take a Checkpoint once it has settled", keys, who)
}

// Checkpoint lets the operators finish, and hands keep each cluster's present state.
func Checkpoint(ctx context.Context, clusters []*running.Cluster, keep func(*running.Cluster, rewind.Checkpoint)) error {
	return alone(ctx, "taking a checkpoint", clusters, func(ctx context.Context) error {
		// Work that is half done in a checkpoint would be done again after each Reset.
		if err := letFinish(ctx, clusters, settle.Options{}); err != nil {
			return fmt.Errorf("the operators have not finished: %w", err)
		}
		checkpoints := make([]rewind.Checkpoint, len(clusters))
		for i, c := range clusters {
			storage, _ := c.Storage()
			// While they are paused, none of the components' probes can be captured.
			resume, err := running.Pause(ctx, running.KeepRunning, c.List(history.System))
			if checkpoints[i].Taken, checkpoints[i].Skipped = time.Now(), c.Clock().Skipped(); err == nil {
				checkpoints[i].State, err = storage.Rewinder.CaptureSince(ctx, c.Checkpoints.Top().State)
			}
			if err := errors.Join(err, resume(ctx)); err != nil {
				return err
			}
		}
		for i, c := range clusters {
			keep(c, checkpoints[i])
		}
		return nil
	})
}

// Pin makes every Reset keep some objects as they are now. It does nothing on a cluster that cannot be reset.
func Pin(ctx context.Context, c *running.Cluster, keys []store.Key) error {
	storage, refusal := c.Storage()
	if refusal != nil {
		return nil
	}
	state, err := storage.Rewinder.Read(ctx, keys)
	c.Checkpoints.Pin(state)
	return err
}
