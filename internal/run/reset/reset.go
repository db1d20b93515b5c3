// Package reset takes clusters back to their checkpoints, and makes that final
// while operators run on them.
package reset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/traffic"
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
		resume, err := running.Pause(ctx, mode, running.ListAll(clusters, running.UnderTest))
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
			if _, refusal := c.Rewinder(); refusal != nil {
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
	operators := running.ListAll(clusters, running.UnderTest)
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
			rewinder, _ := c.Rewinder()
			return rewinder.Compact(ctx)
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
	rewinder, _ := c.Rewinder()
	checkpoint, system := c.Checkpoints.Top(), c.List(running.System)
	c.Clock().SetSkipped(checkpoint.Skipped)
	for _, component := range system {
		if forgetter, ok := component.(running.Forgetter); ok {
			forgetter.ForgetSince(checkpoint.Taken)
		}
	}
	if len(system) > 0 {
		if differences, err := rewinder.Differences(ctx, checkpoint.State); err != nil || len(differences) == 0 {
			return nil, err
		}
	}
	resume, err := running.Pause(ctx, running.Restart, system)
	if err == nil {
		changed, err = rewinder.Rewind(ctx, checkpoint.State)
	}
	return changed, errors.Join(err, resume(ctx))
}

// blameWriters names the operators, and their reconciles, that have written the keys.
func blameWriters(keys rewind.Restless, operators []running.Component) error {
	var writers []string
	for _, operator := range operators {
		for _, w := range slices.Backward(trafficOf(operator).WritesAfter(0)) {
			if slices.Contains(keys, store.KeyOf(w.Resource.GroupResource(), w.Namespace, w.Name)) {
				writers = append(writers, strings.TrimSuffix(operator.Name()+", in "+w.Reconcile, ", in "))
				break
			}
		}
	}
	who := "the writer is none of our operators"
	if len(writers) > 0 {
		who = "the writer is " + strings.Join(writers, ", and ")
	}
	return fmt.Errorf("%w; %s; stop it first, as Reset does, or take a Checkpoint once it has settled", keys, who)
}

func trafficOf(operator running.Component) *traffic.Monitor {
	if inProcess, ok := operator.(settle.Operator); ok {
		return inProcess.Inspect().Traffic
	}
	return operator.(running.Program).Observe().Traffic
}
