package framework

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/operator"
)

// StartOperator runs an operator until t ends, with its log in t's output. Its
// panics, exits and denied requests fail t. See [operator.Start].
func StartOperator(t TB, c *cluster.Cluster, cfg operator.Config) *operator.Operator {
	t.Helper()
	return runOperator(t, c, func(ctx context.Context) (*operator.Operator, error) { return operator.Start(ctx, c, cfg) })
}

// ExecOperator runs an operator binary until t ends. Its exits and denied
// requests fail t. See [operator.Exec].
func ExecOperator(t TB, c *cluster.Cluster, cmd operator.Command) *operator.Process {
	t.Helper()
	return runOperator(t, c, func(ctx context.Context) (*operator.Process, error) { return operator.Exec(ctx, c, cmd) })
}

func runOperator[T operator.Handle](t TB, c *cluster.Cluster, start func(context.Context) (T, error)) T {
	t.Helper()
	s := scopeOf(t)
	if c != nil {
		s.owner.Mention(blame.Of(c))
	}
	return acquire(s, func(ctx context.Context) (T, error) { return start(blame.WithOwner(ctx, s.owner)) }, func(ctx context.Context, op T) error {
		// Fixtures that are older than the operator may need it for their finalizers too.
		return errors.Join(s.removeFixtures(ctx, 0), op.Stop(ctx), s.owner.Collect(blame.Of(op)))
	})
}

// panicPatience is how long a finished test waits for a panic that it expects.
const panicPatience = 5 * time.Second

// ExpectPanic declares that op will panic, with a value that contains text,
// before t ends. Such panics then fail nothing, and t fails if none comes.
func ExpectPanic(t TB, op operator.Handle, text string) {
	t.Helper()
	check(t, "ExpectPanic", given("operator", op))
	ExpectReconcileError(t, op, text) // a reconciler that panics is retried
	met, end := blame.Of(op).Expect(text)
	scopeOf(t).cleanup(func(ctx context.Context) error {
		defer end()
		ctx, cancel := poll.Within(ctx, panicPatience)
		defer cancel()
		if poll.Receive(ctx, met) != nil {
			return fmt.Errorf("expected a panic with %q in %s, and none came", text, op.Name())
		}
		return nil
	})
}

// Bind applies a project's RBAC manifests, and returns the config of the
// identity that they are for. See [operator.Bind].
func Bind(t TB, c *cluster.Cluster, rbac operator.RBAC) *rest.Config {
	t.Helper()
	var cfg *rest.Config
	run(t, func(ctx context.Context) (err error) {
		cfg, err = operator.Bind(ctx, c, rbac)
		return err
	})
	return cfg
}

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
