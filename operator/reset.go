package operator

import (
	"context"
	"fmt"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/reset"
)

// Reset is [cluster.Cluster.Reset] that also clears the operators' memory: it
// stops every operator on the cluster, resets it, and starts them again.
func Reset(ctx context.Context, c *cluster.Cluster) error { return ResetAll(ctx, c) }

// ResetAll is [Reset] for several clusters. It stops the operators of all of
// them, resets them, and starts the operators in the order of their first starts.
func ResetAll(ctx context.Context, clusters ...*cluster.Cluster) error {
	all, err := running.All(clusters)
	if err != nil {
		return fmt.Errorf("resetting: %w", err)
	}
	return reset.All(ctx, all, running.Restart)
}
