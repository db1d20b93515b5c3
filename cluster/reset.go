package cluster

import (
	"context"
	"errors"

	"github.com/steadyenv/steadyenv/internal/poll"
)

// Checkpoint makes the cluster's present state the one that Reset returns to.
func (c *Cluster) Checkpoint(ctx context.Context) error {
	return c.withRewinder(ctx, "taking a checkpoint", func(ctx context.Context) error {
		// In the controllers' turn, none of their probes can be captured.
		return c.controllers.After(ctx, func() error {
			state, err := c.rewinder.Capture(ctx)
			if err == nil {
				c.checkpoint = state
			}
			return err
		})
	})
}

// Reset returns the cluster to its state after Start, or at the last
// Checkpoint. It writes to etcd, and so passes over finalizers and admission.
// Informers see every change as an event. It returns when the API server's
// caches, admission and authorisation agree.
//
// Operators keep running, and may write again from what they remember. Reset
// undoes what they write meanwhile, and fails if that does not end;
// operator.Reset restarts them instead. Attached clusters refuse it.
func (c *Cluster) Reset(ctx context.Context) error {
	return c.withRewinder(ctx, "resetting", c.rewind)
}

// resetToStart also forgets the checkpoint.
func (c *Cluster) resetToStart(ctx context.Context) error {
	return c.withRewinder(ctx, "resetting", func(ctx context.Context) error {
		c.checkpoint = c.initial
		return c.rewind(ctx)
	})
}

func (c *Cluster) rewind(ctx context.Context) error {
	if c.controllers != nil {
		if differs, err := c.rewinder.Differs(ctx, c.checkpoint); err != nil || !differs {
			return err
		}
	}
	// The garbage collector remembers deleted owners, and would collect the
	// dependents that come back.
	return c.controllers.Without(ctx, func() error { return c.rewinder.Rewind(ctx, c.checkpoint) })
}

func (c *Cluster) withRewinder(ctx context.Context, what string, operation func(context.Context) error) error {
	return c.do(ctx, what, func(ctx context.Context) error {
		if c.site.Attached {
			return errors.New("refused on an attached cluster, whose data is not ours")
		}
		if c.rewinder == nil {
			return errors.New("refused, because the API server's flags put its data in another etcd")
		}
		c.rewinding.Lock()
		defer c.rewinding.Unlock()
		ctx, cancel := poll.ByDefault(ctx, operationLimit)
		defer cancel()
		return operation(ctx)
	})
}
