package framework

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/steadyenv/steadyenv/cluster"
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
	older := s.fixtureCount()
	build()
	Checkpoint(t, clusters...)
	if s.fixtureCount() > older {
		// Those are deleted one by one, which what the last subtest has left could block with a finalizer.
		backAtTheEnd()
	}
	var users turns
	return func(t TB) {
		t.Helper()
		leave, err := users.take(t.Name())
		check(t, "Fixture", err)
		t.Cleanup(leave)
		back(t, clusters...)
		Use(t, clusters...)
	}
}

func (s *scope) fixtureCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.fixtures)
}

// turns admits one test at a time, and that test's subtests.
type turns struct {
	mu   sync.Mutex
	test string
}

func (u *turns) take(test string) (leave func(), err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	before := u.test
	if before != "" && !strings.HasPrefix(test+"/", before+"/") {
		return nil, fmt.Errorf("%s is still using the fixture, and would lose its objects; parallel tests each need a cluster from a pool", before)
	}
	u.test = test
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.test = before
	}, nil
}
