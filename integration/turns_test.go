package integration

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
)

// These tests take their turns here, and not by -parallel, since their order decides how long they take. Settle dumps the
// goroutines of the whole process, and a cluster with controllers has hundreds of them for its watches. So the tests that
// borrow such a cluster run first, and each pool's clusters are stopped when its last tests have ended.

// line is the tests that wait for one kind of cluster.
type line struct {
	turns      chan struct{}
	unfinished atomic.Int64
}

func newLine(atOnce int) *line { return &line{turns: make(chan struct{}, atOnce)} }

// await returns when it is t's turn, which lasts until t has ended.
func (l *line) await(t *testing.T) {
	l.turns <- struct{}{}
	t.Cleanup(func() { <-l.turns })
}

var (
	poolLines = map[*cluster.Pool]*line{
		plainPool: newLine(plainPool.Size()), widgetPool: newLine(widgetPool.Size()),
		managedPool: newLine(managedPool.Size()), nodePool: newLine(nodePool.Size()),
	}
	ownLine = newLine(3)
	// withControllers counts the unfinished tests that borrow a cluster with controllers.
	withControllers sync.WaitGroup
)

// borrow makes t parallel, and gives it a cluster.
func borrow(t *testing.T, pool *cluster.Pool) (*WithT, context.Context, *cluster.Cluster) {
	t.Helper()
	l := poolLines[pool]
	l.unfinished.Add(1)
	if pool == managedPool || pool == nodePool {
		withControllers.Add(1)
		t.Cleanup(withControllers.Done)
	}
	t.Parallel()
	l.await(t)
	t.Cleanup(func() {
		if l.unfinished.Add(-1) < int64(pool.Size()) {
			NewWithT(t).Expect(stopOneOf(pool)).To(Succeed())
		}
	})
	tally.resets.Add(1)
	return NewWithT(t), t.Context(), framework.Take(t, pool)
}

// stopOneOf stops a cluster that is not lent. The pool starts another if a test asks for one after all.
func stopOneOf(pool *cluster.Pool) error {
	ctx := logr.NewContext(context.Background(), logr.Discard())
	c, err := pool.Take(ctx)
	if err != nil {
		return err
	}
	return errors.Join(c.Stop(ctx), pool.Release(ctx, c))
}

// takeTurn makes t parallel. It is for a test that borrows no cluster, and starts its own servers or processes.
func takeTurn(t *testing.T) {
	t.Parallel()
	withControllers.Wait()
	ownLine.await(t)
}
