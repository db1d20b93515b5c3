package framework

import (
	"context"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/operator"
)

// Reset resets a cluster and restarts the operators on it. See [operator.Reset].
func Reset(t TB, c *cluster.Cluster) {
	t.Helper()
	ResetAll(t, c)
}

// ResetAll resets clusters together, and restarts the operators on them. See [operator.ResetAll].
func ResetAll(t TB, clusters ...*cluster.Cluster) {
	t.Helper()
	run(t, func(ctx context.Context) error { return operator.ResetAll(ctx, clusters...) })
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
