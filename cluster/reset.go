package cluster

import (
	"context"
	"fmt"

	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/reset"
)

// Checkpoint makes the cluster's present state the one that Reset returns to,
// in place of the checkpoint in force. It first lets running operators finish.
func (c *Cluster) Checkpoint(ctx context.Context) error {
	return reset.Checkpoint(ctx, []*running.Cluster{c.running}, func(c *running.Cluster, checkpoint rewind.Checkpoint) {
		c.Checkpoints.Replace(checkpoint)
	})
}

// PushCheckpoint is [Cluster.Checkpoint] for several clusters, and for a while:
// after pop, the checkpoints before it are in force again. pop changes no object.
func PushCheckpoint(ctx context.Context, clusters ...*Cluster) (pop func(), err error) {
	all, err := running.All(clusters)
	if err != nil {
		return nil, fmt.Errorf("taking a checkpoint: %w", err)
	}
	var removals []func()
	err = reset.Checkpoint(ctx, all, func(c *running.Cluster, checkpoint rewind.Checkpoint) {
		removals = append(removals, c.Checkpoints.Push(checkpoint))
	})
	if err != nil {
		return nil, err
	}
	return func() {
		for _, remove := range removals {
			remove()
		}
	}, nil
}

// Reset is the function [Reset] for this cluster alone.
func (c *Cluster) Reset(ctx context.Context) error { return Reset(ctx, c) }

// Reset returns the clusters to their state after Start, or at the checkpoint in
// force, and clears the operators' memory. It stops the operators of all the
// clusters, and starts them again in the order of their first starts.
//
// It writes to etcd, and so passes over finalizers and admission. It returns when the
// API server's caches, admission and authorisation agree, and the operators have settled
// but for reconciles that keep failing. Attached clusters refuse it, and so does one with
// an operator behind a hold or a partition.
func Reset(ctx context.Context, clusters ...*Cluster) error {
	return toCheckpoints(ctx, clusters, running.Restart)
}

// Rewind is [Reset] with the operators left running, so they keep their memory.
// Their informers see every change as an event. Rewind lets them finish, undoes what
// they have written meanwhile, and returns when nothing is left. If that does
// not end, it fails and names the writer.
func Rewind(ctx context.Context, clusters ...*Cluster) error {
	return toCheckpoints(ctx, clusters, running.KeepRunning)
}

func toCheckpoints(ctx context.Context, clusters []*Cluster, operators running.PauseMode) error {
	all, err := running.All(clusters)
	if err != nil {
		return fmt.Errorf("resetting: %w", err)
	}
	return reset.All(ctx, all, operators)
}
