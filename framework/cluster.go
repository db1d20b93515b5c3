package framework

import (
	"context"
	"errors"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/site"
	"github.com/steadyenv/steadyenv/operator"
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

func startOne(t TB, start func(context.Context) (*cluster.Cluster, error)) (c *cluster.Cluster) {
	t.Helper()
	startClusters(t, func(ctx context.Context) (_ []*cluster.Cluster, err error) {
		if c, err = start(ctx); err != nil {
			return nil, err
		}
		return []*cluster.Cluster{c}, nil
	})
	return c
}

func startClusters(t TB, start func(context.Context) ([]*cluster.Cluster, error)) []*cluster.Cluster {
	t.Helper()
	s := scopeOf(t)
	return acquire(s, func(ctx context.Context) ([]*cluster.Cluster, error) {
		clusters, err := start(ctx)
		for _, c := range clusters {
			s.Involve(site.Of(c))
			s.own(site.Of(c).Failures)
		}
		return clusters, err
	}, func(ctx context.Context, clusters []*cluster.Cluster) error {
		var errs []error
		for _, c := range slices.Backward(clusters) {
			errs = append(errs, c.Stop(ctx), site.Of(c).Failures.Take())
		}
		return errors.Join(errs...)
	})
}

// acquire registers release before it calls get. Ginkgo abandons a node that is
// interrupted or times out, and then runs the cleanups; get is cancelled and
// awaited, so that nothing it starts is left.
func acquire[T any](s *scope, get func(context.Context) (T, error), release func(context.Context, T) error) T {
	s.t.Helper()
	var got T
	failed := errors.New("not acquired")
	abandoned, abandon := context.WithCancel(context.Background())
	done := make(chan struct{})
	s.cleanup(func(ctx context.Context) error {
		abandon()
		if <-done; failed != nil {
			return nil
		}
		return release(ctx, got)
	})
	s.must(func(ctx context.Context) error {
		defer close(done)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(abandoned, cancel)()
		if got, failed = get(ctx); abandoned.Err() != nil {
			return nil // a failure now would land on another node
		}
		return failed
	})
	return got
}

// Use gives t the failures and diagnostics of clusters that it did not start,
// such as those of TestMain, and of the operators on them that belong to no other test.
func Use(t TB, clusters ...*cluster.Cluster) {
	t.Helper()
	s := scopeOf(t)
	for _, c := range clusters {
		if c == nil {
			t.Fatalf("framework.Use: the cluster is nil; has it been started?")
			return
		}
		if take := s.use(c); take != nil {
			s.cleanup(func(context.Context) error { return take() })
		}
	}
}

// use returns what collects the cluster's failures for this test, or nil if
// the test already uses it.
func (s *scope) use(c *cluster.Cluster) (take func() error) {
	log := site.Of(c).Failures
	s.Involve(site.Of(c))
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.used, log) {
		return nil
	}
	s.used = append(s.used, log)
	since := failure.Now()
	return func() error {
		if s.ginkgo {
			// Specs run one at a time, so what has been reported is another's.
			return log.TakeFor(s.Test, failure.Now())
		}
		return log.TakeFor(s.Test, since)
	}
}

// Take gives t a clean cluster to itself, waiting for one if need be. When t
// ends, the cluster is reset and goes back to the pool.
func Take(t TB, p *cluster.Pool) *cluster.Cluster {
	t.Helper()
	s := scopeOf(t)
	return acquire(s, func(ctx context.Context) (*cluster.Cluster, error) {
		c, err := p.Take(ctx)
		if err == nil {
			s.use(c)
		}
		return c, err
	}, func(ctx context.Context, c *cluster.Cluster) error {
		failed := site.Of(c).Failures.Take()
		if failed != nil {
			s.diagnose()
		}
		return errors.Join(failed, p.Release(ctx, c))
	})
}

// Reset resets a cluster and restarts the operators on it. See [operator.Reset].
func Reset(t TB, c *cluster.Cluster) {
	t.Helper()
	scopeOf(t).must(func(ctx context.Context) error { return operator.Reset(ctx, c) })
}
