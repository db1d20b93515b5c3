package replica

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// isController recognises controller-runtime's controller, a generic type in an internal package.
func isController(runnable manager.Runnable) bool {
	t := reflect.TypeOf(runnable)
	return t.Kind() == reflect.Pointer && t.Elem().PkgPath() == upstream.ControllerPackage
}

// adoptController hooks into a controller through its exported fields.
func (g *guarded) adoptController() error {
	r := g.replica
	g.what, g.warmup = "controller "+*upstream.ControllerName.Of(g.inner), upstream.ControllerWarmup.Of(g.inner)
	// Suites turn recovery off so as to notice panics. We notice them either way.
	*upstream.ControllerRecovers.Of(g.inner) = ptr.To(true)
	g.queue = queues.NewTracker(g.what, r.cfg.Name, r.cfg.Cluster.Clock(), r.cfg.Tap)
	g.queue.Lead = r.lead
	r.queues.Add(g.queue)
	do, newQueue := upstream.ControllerDo.Of(g.inner), upstream.ControllerNewQueue.Of(g.inner)
	if do == nil { // it has a request type of its own, and its panics are left to onPanic
		g.queue.FollowTyped(newQueue, upstream.ControllerLogger.Of(g.inner))
		return upstream.CheckLog()
	}
	*do = g.guardReconciler(*do)
	newQueue.Set(reflect.ValueOf(g.queue.Wrap(newQueue.Interface().(queues.NewQueue))))
	return nil
}

// guardReconciler reports a panic once for each object, until it reconciles
// without one. The controller retries it without end, which must not fail every later test.
func (g *guarded) guardReconciler(inner reconcile.Reconciler) reconcile.Func {
	var panicking sync.Map // request to the place of its last panic
	return func(ctx context.Context, req reconcile.Request) (result reconcile.Result, err error) {
		record := g.queue.Reconciles(req, controller.ReconcileIDFromContext(ctx))
		ctx = tap.TraceCalls(history.WithReconcile(ctx, record), tap.Caller{Tap: g.replica.cfg.Tap, Reconcile: record}, g.replica.called.Store)
		catch.Run("", func() {
			result, err = inner.Reconcile(ctx, req)
			panicking.Delete(req)
		}, func(p *catch.Panic) {
			p.Where = fmt.Sprintf("the reconciler of %s of %s, for %s", g.what, g.replica.cfg.Name, req)
			if last, _ := panicking.Swap(req, p.Location); last != p.Location {
				g.replica.report(p)
			}
			err = fmt.Errorf("panic: %v [recovered]", p.Value)
			if p.Recorded() {
				// Each retry of a failed assertion would fail the test then running.
				err = reconcile.TerminalError(err)
			}
		})
		g.queue.Returned(req, result, err)
		return result, err
	}
}

// LastCalled returns the address of the outside service that a reconcile has called last, or "". Stand-ins do not count.
func (r *Replica) LastCalled() string { return r.called.Load() }

// converts reports whether the manager's conversion webhook knows a kind. The router asks that only once the manager has started.
func (r *Replica) converts(kind schema.GroupKind) bool {
	mgr := r.status.Load().manager
	_, registered := mgr.GetConverterRegistry().GetConverter(kind)
	convertible, _ := conversion.Convertible(mgr.GetScheme(), kind)
	return registered || convertible
}

// followQueue takes the queue that an event handler feeds, and follows it if its controller is one that the manager was not given.
func (r *Replica) followQueue(queue any, watched string) {
	r.following.Lock()
	defer r.following.Unlock()
	if !slices.ContainsFunc(r.queues.All(), func(t *queues.Tracker) bool { return t.Follows(queue) }) {
		t := queues.NewTracker("the unmanaged controller that watches "+watched, r.cfg.Name, r.cfg.Cluster.Clock(), r.cfg.Tap)
		t.FollowForeign(queue)
		r.queues.Add(t)
	}
}
