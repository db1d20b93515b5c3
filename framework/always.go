package framework

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/base/caller"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/always"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// Always checks every state that the cluster goes through, from the present one
// until t ends. The first error fails t, and names the write that led to that
// state, with its reconcile.
//
// The reader shows all kinds at one revision. So a state that lasts for one
// write is seen, and two that never overlap are not mixed. The check runs in the
// background, a moment after the write, and should depend on nothing but the
// reader: it is not called for a change of a kind that it has never read.
//
// A Reset's own writes are passed over, and so is the removal of t's fixtures.
// The cluster must be one that can be reset.
func Always(t TB, c *cluster.Cluster, holds func(context.Context, client.Reader) error) {
	t.Helper()
	check(t, "Always", given("check", holds))
	watch(t, c, nil, func(ctx context.Context, r client.Reader, _ client.Object) error { return holds(ctx, r) })
}

// AlwaysEach is [Always] for an invariant of each object of a kind, in all namespaces. kind is an empty object of that kind.
// The check is called again for an object only when that changes, or an object that the check has got for it,
// or one of a kind that it has listed. So a check that only gets objects costs the same however many there are.
func AlwaysEach[T client.Object](t TB, c *cluster.Cluster, kind T, holds func(context.Context, client.Reader, T) error) {
	t.Helper()
	check(t, "AlwaysEach", errors.Join(given("kind", kind), given("check", holds)))
	watch(t, c, kind, func(ctx context.Context, r client.Reader, obj client.Object) error { return holds(ctx, r, obj.(T)) })
}

func watch(t TB, c *cluster.Cluster, kind client.Object, holds always.ObjectCheck) {
	t.Helper()
	s, source := scopeOf(t), caller.Source()
	acquire(s, func(ctx context.Context) (*invariant, error) {
		rc, err := running.Of(c)
		if err != nil {
			return nil, fmt.Errorf("framework.Always: %w", err)
		}
		s.owner.Mention(blame.Of(c))
		i := &invariant{scope: s, source: source, failures: blame.NewLog(blame.WithOwner(ctx, s.owner), nil)}
		if i.watcher, err = always.StartEach(ctx, rc, kind, holds, i.fail); err != nil {
			_ = i.failures.Close() // it is empty
			return nil, fmt.Errorf("framework.Always: %w", err)
		}
		s.invariants.Add(i)
		return i, nil
	}, func(_ context.Context, i *invariant) error {
		defer i.failures.Close()
		return s.owner.Collect(i.failures)
	})
}

// invariant is one call of [Always].
type invariant struct {
	scope    *scope
	source   string
	watcher  *always.Watcher
	failures *blame.Log
	failed   sync.Once
}

// fail tells the test at once where that is possible, since it may be waiting for what will never come.
func (i *invariant) fail(err error) {
	i.failed.Do(func() {
		err = fmt.Errorf("framework.Always at %s: %w", i.source, err)
		if isGinkgo(i.scope.t) {
			i.failures.Add(err)
			return
		}
		i.scope.said.Add(err.Error())
		i.scope.t.Errorf("%v", err)
	})
}

// CatchUp returns when the test's invariants have been checked in every state so far.
func (s *scope) CatchUp() {
	for _, i := range s.invariants.All() {
		if err := i.watcher.CatchUp(s.logger()); err != nil {
			i.fail(err)
		}
	}
}

// endInvariants stops the test's invariants before the first teardown, whose states they must not judge.
func (s *scope) endInvariants() {
	for _, i := range s.invariants.Cut(0) {
		if _, err := i.watcher.Stop(s.logger()); err != nil {
			i.fail(err)
		}
	}
}
