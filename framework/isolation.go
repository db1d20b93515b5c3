package framework

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/base/locked"
	"github.com/steadyenv/steadyenv/internal/control/running"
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

// Return is a way back to a checkpoint: [Reset], which restarts the operators, or [Rewind], which does not.
type Return func(TB, ...*cluster.Cluster)

// Fixture calls build once, for subtests that all start from what it has made.
// Each of them calls enter first, which returns the clusters to that state:
//
//	enter := framework.Fixture(t, framework.Rewind, build, c)
//	t.Run("one", func(t *testing.T) {
//		enter(t)
//	})
//
// When t ends, the clusters return to what they were before build, whichever client
// has changed them. The subtests cannot be parallel. Ginkgo suites use ginkgoenv.Fixture.
func Fixture(t TB, back Return, build func(), clusters ...*cluster.Cluster) (enter func(TB)) {
	t.Helper()
	all, err := running.All(clusters)
	if back == nil || build == nil {
		err = errors.New("a function is nil")
	}
	check(t, "Fixture", err)
	s := scopeOf(t)
	backAtTheEnd := func() {
		s.cleanup(func(context.Context) error {
			// A dead server has failed the test already.
			if !slices.ContainsFunc(all, func(c *running.Cluster) bool { return c.Ended() != nil }) {
				back(t, clusters...)
			}
			return nil
		})
	}
	Checkpoint(t, clusters...)
	backAtTheEnd()
	older := len(s.fixtures.All())
	build()
	Checkpoint(t, clusters...)
	if len(s.fixtures.All()) > older {
		// The objects that build has made with Create are deleted one by one. A finalizer that the last subtest has left could block that.
		backAtTheEnd()
	}
	var users locked.List[string]
	return func(t TB) {
		t.Helper()
		t.Cleanup(users.Add(t.Name()))
		// Only the tests around this one may still be using it. Of two parallel tests, the later fails.
		for _, user := range users.All() {
			if user == t.Name() {
				break
			}
			if !strings.HasPrefix(t.Name(), user+"/") {
				t.Fatalf("framework.Fixture: %s is still using the fixture, and would lose its objects; parallel tests each need a cluster from a pool", user)
			}
		}
		back(t, clusters...)
		Use(t, clusters...)
	}
}
