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
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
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
	// lookLimit bounds each wait for operators that are working, and not stuck.
	lookLimit = 30 * time.Second
)

// All resets the clusters together. mode says what becomes of their operators.
func All(ctx context.Context, clusters []*running.Cluster, mode running.PauseMode) error {
	return alone(ctx, "resetting", clusters, func(ctx context.Context) error {
		resume, err := running.Pause(ctx, mode, running.ListAll(clusters, history.Operator))
		if err == nil || mode == running.Restart {
			// An operator that has stopped with an error has stopped all the same.
			err = errors.Join(err, toCheckpoints(ctx, clusters, mode))
		}
		return errors.Join(err, resume(ctx))
	})
}

// alone refuses clusters that cannot be reset before it disturbs any.
func alone(ctx context.Context, what string, clusters []*running.Cluster, operation func(context.Context) error) error {
	return running.Do(ctx, what, clusters, func(ctx context.Context) error {
		for _, c := range clusters {
			if _, refusal := c.Storage(); refusal != nil {
				return refusal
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

func toCheckpoints(ctx context.Context, clusters []*running.Cluster, mode running.PauseMode) error {
	operators := running.ListAll(clusters, history.Operator)
	var unsettled error
	for round := 0; ; round++ {
		changed, err := rewindAll(ctx, clusters)
		var restless rewind.Restless
		switch {
		case errors.As(err, &restless):
			return blameWriters(restless, operators)
		case err != nil:
			return err
		case len(operators) == 0 || mode == running.Restart:
		case round == rounds && len(changed) > 0:
			return blameWriters(changed, operators)
		case round == 0 || len(changed) > 0:
			// An operator that sees a child go before its parent makes the child again.
			unsettled = look(ctx, clusters)
			continue
		case unsettled != nil:
			logs.Warn(ctx, "Reset could not look again once the operators had finished, so they may still write: %v", unsettled)
		}
		return catch.Each(ctx, -1, clusters, func(ctx context.Context, c *running.Cluster) error {
			storage, _ := c.Storage()
			return storage.Rewinder.Compact(ctx)
		})
	}
}

// look lets the operators finish, as far as they can.
func look(ctx context.Context, clusters []*running.Cluster) error {
	ctx, cancel := poll.Within(ctx, lookLimit)
	defer cancel()
	return settle.Wait(ctx, clusters, settle.Options{Tolerant: true})
}

func rewindAll(ctx context.Context, clusters []*running.Cluster) (changed []store.Key, err error) {
	var mu sync.Mutex
	err = catch.Each(ctx, -1, clusters, func(ctx context.Context, c *running.Cluster) error {
		keys, err := rewindOne(ctx, c)
		mu.Lock()
		defer mu.Unlock()
		changed = append(changed, keys...)
		return err
	})
	return changed, err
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
