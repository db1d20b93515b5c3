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

// Reset returns the cluster to its state after Start, or at the checkpoint in
// force. It writes to etcd, and so passes over finalizers and admission.
// Informers see every change as an event. It returns when the API server's
// caches, admission and authorisation agree. Attached clusters refuse it.
//
// Operators keep running. Reset lets them finish with what they have seen, undoes
// what they have written meanwhile, and returns when nothing is left. If that does
// not end, it fails and names the writer; operator.Reset restarts them instead.
// If a fault or a stuck reconcile keeps them from finishing, it warns.
func (c *Cluster) Reset(ctx context.Context) error { return ResetAll(ctx, c) }

// ResetAll is [Cluster.Reset] for clusters whose operators write to each other.
func ResetAll(ctx context.Context, clusters ...*Cluster) error {
	all, err := running.All(clusters)
	if err != nil {
		return fmt.Errorf("resetting: %w", err)
	}
	return reset.All(ctx, all, running.KeepRunning)
}
