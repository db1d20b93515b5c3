package framework

import (
	"context"
	"errors"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// Start starts a cluster that stops when t ends. See [cluster.Start].
func Start(t TB, cfg cluster.Config) *cluster.Cluster {
	t.Helper()
	return startOne(t, func(ctx context.Context) (*cluster.Cluster, error) { return cluster.Start(ctx, cfg) })
}

// Attach attaches to a cluster until t ends. See [cluster.Attach].
func Attach(t TB, rc *rest.Config, cfg cluster.Config) *cluster.Cluster {
	t.Helper()
	return startOne(t, func(ctx context.Context) (*cluster.Cluster, error) { return cluster.Attach(ctx, rc, cfg) })
}

// StartAll starts clusters that stop when t ends. See [cluster.StartAll].
func StartAll(t TB, cfgs ...cluster.Config) []*cluster.Cluster {
	t.Helper()
	return startClusters(t, func(ctx context.Context) ([]*cluster.Cluster, error) { return cluster.StartAll(ctx, cfgs...) })
}

func startOne(t TB, start func(context.Context) (*cluster.Cluster, error)) *cluster.Cluster {
	t.Helper()
	return startClusters(t, func(ctx context.Context) ([]*cluster.Cluster, error) {
		c, err := start(ctx)
		return []*cluster.Cluster{c}, err
	})[0]
}

func startClusters(t TB, start func(context.Context) ([]*cluster.Cluster, error)) []*cluster.Cluster {
	t.Helper()
	s := scopeOf(t)
	return acquire(s, func(ctx context.Context) ([]*cluster.Cluster, error) {
		return start(blame.WithOwner(ctx, s.owner))
	}, func(ctx context.Context, clusters []*cluster.Cluster) (err error) {
		// An operator may need any of the clusters until it has stopped.
		all, _ := running.All(clusters) // none, if none was asked for
		err = running.Stop(ctx, running.ListAll(all, history.Operator))
		for _, c := range slices.Backward(clusters) {
			err = errors.Join(err, c.Stop(ctx), s.owner.Collect(blame.Of(c)))
		}
		return err
	})
}

// Use gives t the failures and diagnostics of clusters that it did not start,
// such as those of TestMain, and of the operators on them that belong to no other test.
func Use(t TB, clusters ...*cluster.Cluster) {
	t.Helper()
	s := scopeOf(t)
	for _, c := range clusters {
		_, err := running.Of(c)
		check(t, "Use", err)
		if log := blame.Of(c); s.owner.Subscribe(log) {
			s.cleanup(func(context.Context) error { return s.owner.Collect(log) })
		}
	}
}

// Take gives t a clean cluster to itself, waiting for one if need be. When t
// ends, the cluster is reset and goes back to the pool.
func Take(t TB, p *cluster.Pool) *cluster.Cluster {
	t.Helper()
	check(t, "Take", given("pool", p))
	s := scopeOf(t)
	if held := s.holds(p); held > 0 && held >= p.Size() {
		t.Fatalf("framework.Take: this test, with those around it, holds all %d of the pool's clusters, so it would wait for itself; make the pool larger", held)
	}
	var giveBack func()
	return acquire(s, func(ctx context.Context) (*cluster.Cluster, error) {
		c, err := p.Take(ctx)
		if err == nil {
			s.owner.Subscribe(blame.Of(c))
			giveBack = s.taken.Add(p)
		}
		return c, err
	}, func(ctx context.Context, c *cluster.Cluster) error {
		defer giveBack()
		return errors.Join(s.owner.Collect(blame.Of(c)), p.Release(ctx, c))
	})
}

// holds counts the pool's clusters that cannot come back before the test ends.
func (s *scope) holds(p *cluster.Pool) (n int) {
	for _, owner := range s.owner.Enclosing() {
		if other, ok := owner.Diagnoser.(*scope); ok {
			n += len(slices.DeleteFunc(other.taken.All(), func(pool *cluster.Pool) bool { return pool != p }))
		}
	}
	return n
}
