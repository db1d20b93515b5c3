package reset

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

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
