package integration

import (
	"context"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/operator"
)

// world is one reconcile of a small operator. Its custom resource is the
// ConfigMap "app", whose data is the spec and whose annotations are the status.
// Secrets stand for volume claims. After an error, its writes do nothing.
type world struct {
	ctx    context.Context
	client client.Client
	// from is the cache, or the server after a call of uncached.
	from, server client.Reader
	mended       bool
	err          error
}

func (w *world) uncached() *world {
	w.from = w.server
	return w
}

func (w *world) do(write func() error) {
	if w.err == nil {
		w.err = write()
	}
}

// has fills obj in, and reports whether it exists.
func (w *world) has(obj client.Object) (exists bool) {
	w.do(func() error {
		err := w.from.Get(w.ctx, client.ObjectKeyFromObject(obj), obj)
		exists = err == nil
		return client.IgnoreNotFound(err)
	})
	return exists
}

func (w *world) create(obj client.Object) {
	w.do(func() error { return client.IgnoreAlreadyExists(w.client.Create(w.ctx, obj)) })
}

func (w *world) ensure(obj client.Object) {
	if !w.has(obj) {
		w.create(obj)
	}
}

func (w *world) update(obj client.Object) { w.do(func() error { return w.client.Update(w.ctx, obj) }) }

func (w *world) deleteByName(obj client.Object) {
	w.do(func() error { return client.IgnoreNotFound(w.client.Delete(w.ctx, obj)) })
}

func (w *world) deleteExactly(obj client.Object) {
	w.do(func() error {
		return client.IgnoreNotFound(w.client.Delete(w.ctx, obj, client.Preconditions{UID: ptr.To(obj.GetUID())}))
	})
}

// note stores one annotation, unless it has that value.
func (w *world) note(obj client.Object, key, value string) {
	if obj.GetAnnotations()[key] != value {
		w.update(noted(obj, key, value))
	}
}

func noted[T client.Object](obj T, key, value string) T {
	obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{key: value}))
	return obj
}

// operating reconciles the app whenever it, or an object of one of the kinds, changes.
func operating(mended bool, reconcileApp func(*world), kinds ...client.Object) operator.Config {
	toApp := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []reconcile.Request {
		if obj.GetNamespace() != "default" {
			return nil
		}
		return []reconcile.Request{{NamespacedName: key("default", "app")}}
	})
	return operator.Config{Setup: func(_ context.Context, mgr manager.Manager) error {
		b := builder.ControllerManagedBy(mgr).Named("app").Watches(&corev1.ConfigMap{}, toApp)
		for _, kind := range kinds {
			b.Watches(kind, toApp)
		}
		return b.Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			w := &world{ctx: ctx, client: mgr.GetClient(), from: mgr.GetClient(), server: mgr.GetAPIReader(), mended: mended}
			reconcileApp(w)
			return reconcile.Result{}, w.err
		}))
	}}
}

func createApp(size string) explore.Step {
	return func(ctx context.Context, cl client.Client) error {
		return cl.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("default", "app"), Data: map[string]string{"size": size}})
	}
}

func resizeApp(size string) explore.Step {
	return func(ctx context.Context, cl client.Client) error {
		return cl.Patch(ctx, configMap("app"), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{"size":%q}}`, size)))
	}
}

func deleteApp(ctx context.Context, cl client.Client) error { return cl.Delete(ctx, configMap("app")) }

func sizeOf(app *corev1.ConfigMap) int32 { return int32(must(strconv.Atoi(app.Data["size"]))) }
