package framework

import (
	"context"
	"time"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/operator"
)

// Settle returns when every operator on the clusters has seen all writes so far
// and has no work left. If that cannot be, it ends the test and says why. See [operator.Settle].
func Settle(t TB, clusters ...*cluster.Cluster) {
	t.Helper()
	run(t, func(ctx context.Context) error { return operator.Settle(ctx, clusters...) })
}

// FastForward moves the operators' time on by d, and settles after each timer
// that comes due. See [operator.FastForward].
func FastForward(t TB, d time.Duration, clusters ...*cluster.Cluster) {
	t.Helper()
	run(t, func(ctx context.Context) error { return operator.FastForward(ctx, d, clusters...) })
}

// ExpectReconcileError declares that, until t ends, reconciles of op may keep
// failing with an error that contains text. [Settle] then does not wait for them to succeed.
func ExpectReconcileError(t TB, op operator.Handle, text string) {
	t.Helper()
	check(t, "ExpectReconcileError", given("operator", op))
	s, done := scopeOf(t), op.ExpectReconcileError(text)
	s.cleanup(func(context.Context) error {
		done()
		return nil
	})
}
