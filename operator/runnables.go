package operator

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/steadyenv/steadyenv/internal/failure"
)

// guardedManager is the manager that Setup gets. It sees each runnable.
type guardedManager struct {
	manager.Manager
	replica *replica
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
	if marker, ok := inner.(cacheMarker); ok {
		g.what = marker.String()
	}
	g.adoptController()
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
	replica *replica
	inner   manager.Runnable
	what    string
	started func()

	// For a controller, the field that turns its Warmup on.
	warmup  **bool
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
			g.started()
		} else {
			// Other runnables give no sign. One that fails straight away should fail the start.
			defer time.AfterFunc(50*time.Millisecond, g.started).Stop()
		}
		return g.inner.Start(ctx)
	})
}

// call leaves the manager running after a panic, so that the test sees one failure.
func (g *guarded) call(fn func() error) (err error) {
	if g.replica.startFailure() != nil {
		return nil
	}
	failure.Catch(g.what+" of "+g.replica.name, func() { err = fn() }, g.replica.report)
	if err != nil {
		g.replica.failStart(fmt.Errorf("%s: %w", g.what, err))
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

// adoptController recognises controller-runtime's controller, a generic type in
// an internal package, by its exported fields.
func (g *guarded) adoptController() {
	v := reflect.ValueOf(g.inner)
	if _, warms := g.inner.(warmer); !warms || v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct ||
		v.Type().Elem().PkgPath() != "sigs.k8s.io/controller-runtime/pkg/internal/controller" {
		return
	}
	if name := field[string](v, "Name"); name != nil {
		g.what = "controller " + *name
	}
	g.warmup = field[*bool](v, "EnableWarmup")
	// Suites turn recovery off so as to notice panics. We notice them either way.
	if recovers := field[*bool](v, "RecoverPanic"); recovers != nil {
		*recovers = ptr.To(true)
	}
	guardReconciler(g, v)
}

// field returns the address of a struct's field, or nil if it has none of that type.
func field[T any](structPointer reflect.Value, name string) *T {
	f := structPointer.Elem().FieldByName(name)
	if !f.IsValid() || !f.CanSet() {
		return nil
	}
	address, _ := f.Addr().Interface().(*T)
	return address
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
