package framework

import (
	"context"

	"github.com/steadyenv/steadyenv/cluster"
)

// Reset returns the clusters to their checkpoints, and restarts the operators on them. See [cluster.Reset].
func Reset(t TB, clusters ...*cluster.Cluster) {
	t.Helper()
	run(t, func(ctx context.Context) error { return cluster.Reset(ctx, clusters...) })
}

// Rewind returns the clusters to their checkpoints, and leaves the operators running. See [cluster.Rewind].
func Rewind(t TB, clusters ...*cluster.Cluster) {
	t.Helper()
	run(t, func(ctx context.Context) error { return cluster.Rewind(ctx, clusters...) })
}

// Checkpoint lets the operators finish, and makes the clusters' present state the
// one that a Reset returns to until t ends. Then the checkpoint before it is in
// force again. In a BeforeAll, it lasts as long as the container.
func Checkpoint(t TB, clusters ...*cluster.Cluster) {
	t.Helper()
	acquire(scopeOf(t), func(ctx context.Context) (func(), error) { return cluster.PushCheckpoint(ctx, clusters...) },
		func(_ context.Context, pop func()) error {
			pop()
			return nil
		})
}
