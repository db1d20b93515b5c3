package bench

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/operator"
)

// A test leaves 50 objects, and its operator a child of each. The baseline is a clean-up that deletes each and sees it gone.
func BenchmarkCleanUp(b *testing.B) {
	c := started(b, cluster.Config{})
	operating(b, c, reconciling(func(ctx context.Context, cl client.Client, name string) reconcile.Result {
		if cl.Get(ctx, client.ObjectKey{Namespace: "default", Name: name}, &corev1.ConfigMap{}) == nil {
			check(client.IgnoreAlreadyExists(cl.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}})))
		}
		return reconcile.Result{}
	}))
	after := func(cleanUp func([]client.Object)) float64 {
		var objects []client.Object
		for range 50 {
			parent := &corev1.ConfigMap{ObjectMeta: anyName()}
			check(c.Client().Create(ctx, parent))
			objects = append(objects, parent, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: parent.Name}})
		}
		check(operator.Settle(ctx, c))
		return timed(func() { cleanUp(objects) })
	}
	var deletions, rewinds, resets series
	for range 3 * pairs {
		deletions.add(after(func(objects []client.Object) {
			for _, obj := range objects {
				check(errors.Join(c.Client().Delete(ctx, obj), client.IgnoreNotFound(c.Client().Get(ctx, client.ObjectKeyFromObject(obj), obj))))
			}
		}))
		rewinds.add(after(func([]client.Object) { check(cluster.Rewind(ctx, c)) }))
		resets.add(after(func([]client.Object) { check(c.Reset(ctx)) }))
	}
	faster(b, "Rewind of 100 objects with an operator, against deleting them", deletions.median(), rewinds.median(), 2)
	faster(b, "Reset, likewise", deletions.median(), resets.median(), 2)
}
