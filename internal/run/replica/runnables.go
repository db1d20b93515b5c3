package replica

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// guardedManager is the manager that Setup gets. It wraps each runnable that is added.
type guardedManager struct {
	manager.Manager
	replica *Replica
	// multicluster is set if a controller is one of multicluster-runtime's.
	multicluster atomic.Bool
}

// GetWebhookServer returns the stock type, which Setups assert, unless the user has set a type of their own.
func (m *guardedManager) GetWebhookServer() webhook.Server {
	server := m.Manager.GetWebhookServer()
	if ours, ok := server.(*webhookServer); ok {
		return ours.stock()
	}
	return server
}

type (
	warmer      interface{ Warmup(context.Context) error }
	cacheHolder interface{ GetCache() cache.Cache }
)

// Add wraps a runnable in a type that the manager sorts into the same group.
func (m *guardedManager) Add(inner manager.Runnable) error {
	switch inner.(type) {
	case nil, *manager.Server: // net/http recovers its handlers
		return m.Manager.Add(inner)
	}
	g := &guarded{replica: m.replica, inner: inner, what: fmt.Sprintf("runnable %T", inner)}
	if _, ok := inner.(cacheMarker); ok {
		g.what = "its caches to sync"
	}
	if isController(inner) {
		if err := g.adoptController(); err != nil {
			return err
		}
		if strings.Contains(fmt.Sprintf("%T", inner), "multicluster-runtime") {
			m.multicluster.Store(true)
		}
	}
	g.started = m.replica.expect(g.what, g.NeedLeaderElection())
	var wrapped manager.Runnable = g
	switch inner := inner.(type) {
	case cacheHolder:
		wrapped = guardedCacheHolder{g, inner}
	case webhook.Server:
		wrapped = guardedWebhookServer{inner, g}
	case warmer:
		wrapped = guardedWarmer{g}
	}
	err := m.Manager.Add(wrapped)
	if err != nil {
		g.started()
	}
	return err
}

// guarded reports a runnable's start and its panics.
type guarded struct {
	replica *Replica
	inner   manager.Runnable
	what    string
	started func()

	// For a controller, the field that turns its Warmup on.
	warmup  **bool
	queue   *queues.Tracker
	warming sync.Mutex
	synced  bool
}

func (g *guarded) NeedLeaderElection() bool {
	elective, ok := g.inner.(manager.LeaderElectionRunnable)
	return !ok || elective.NeedLeaderElection()
}

func (g *guarded) Start(ctx context.Context) error {
	defer g.started() // after call has noted an error
	return g.call(func() error {
		if err := g.syncSources(ctx); err != nil {
			return err
		}
		if g.warmup != nil {
			g.queue.Working()
			g.started()
		} else {
			// Other runnables give no sign. One that fails straight away should fail the start.
			defer time.AfterFunc(50*time.Millisecond, g.started).Stop()
		}
		return g.inner.Start(ctx)
	})
}

// call runs a method of the runnable. After a panic the manager keeps running, so that the test sees only one failure.
func (g *guarded) call(fn func() error) (err error) {
	if g.replica.StartFailure() != nil {
		return nil
	}
	g.replica.goroutines.Mark()
	catch.Run(g.what+" of "+g.replica.cfg.Name, func() { err = fn() }, g.replica.report)
	if err != nil {
		g.replica.failStart(fmt.Errorf("%s: %w", g.what, err))
	}
	if err != nil && g.replica.life.Err() != nil && g.warmup == nil {
		// A manager that is stopping only logs it.
		g.replica.failStop(fmt.Errorf("%s failed while stopping: %w", g.what, err))
	}
	return err
}

// syncSources does the first half of a controller's Start, whose end the
// controller gives no sign of. Its Warmup is that half, and returns.
func (g *guarded) syncSources(ctx context.Context) error {
	if g.warmup == nil {
		return nil
	}
	g.warming.Lock()
	defer g.warming.Unlock()
	*g.warmup, g.synced = ptr.To(true), true
	return g.inner.(warmer).Warmup(context.WithValue(ctx, startingKey{}, true))
}

type guardedWarmer struct{ *guarded }

func (g guardedWarmer) Warmup(ctx context.Context) error {
	g.warming.Lock()
	defer g.warming.Unlock()
	if g.synced {
		return nil
	}
	return g.call(func() error { return g.inner.(warmer).Warmup(ctx) })
}

type guardedCacheHolder struct {
	*guarded
	holder cacheHolder
}

func (g guardedCacheHolder) GetCache() cache.Cache {
	return promptCache{g.holder.GetCache(), g.replica}
}

type guardedWebhookServer struct {
	webhook.Server
	guarded *guarded
}

func (g guardedWebhookServer) Start(ctx context.Context) error { return g.guarded.Start(ctx) }
