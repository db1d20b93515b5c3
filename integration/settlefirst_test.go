package integration

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/gomegaenv"
	"github.com/steadyenv/steadyenv/operator"
)

// failuresUnderSettleFirst gives a spec an operator and the ConfigMap a, and returns the messages of the waits that have failed.
func failuresUnderSettleFirst(t *testing.T, c *cluster.Cluster, habit setup, spec func()) (failures []string) {
	before := Default
	t.Cleanup(func() { Default = before })
	Default = NewGomega(func(message string, _ ...int) { failures = append(failures, message) })
	framework.Reset(t, c)
	gomegaenv.SettleFirst(t, c)
	startOperator(t, c, operator.Config{Setup: habit})
	NewWithT(t).Expect(c.Client().Create(t.Context(), configMap("a"))).To(Succeed())
	spec()
	return failures
}

// Not parallel: it replaces Gomega's Default.
func TestSettleFirst(t *testing.T) {
	c := framework.Take(t, plainPool)
	answered := get(c.Client(), secret("a"))

	t.Run("shows a missing watch that a later reconcile hides", func(t *testing.T) {
		var passes atomic.Int32
		inTwoPasses := controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			_, err := ensure(ctx, cl, secret(name))
			if passes.Add(1) == 1 {
				time.Sleep(200 * time.Millisecond)
				return reconcile.Result{RequeueAfter: 1}, err
			}
			return reconcile.Result{}, err
		})
		NewWithT(t).Expect(failuresUnderSettleFirst(t, c, inTwoPasses, func() {
			Eventually(answered, time.Minute).Should(Succeed())
			Expect(c.Client().Delete(t.Context(), secret("a"))).To(Succeed())
			Eventually(answered, 500*time.Millisecond).Should(Succeed(), "it is made again")
		})).To(ConsistOf(ContainSubstring("it is made again")))
	})

	t.Run("does not wait for a long queue", func(t *testing.T) {
		var reconciles atomic.Int32
		const keys = 1000
		flooding := func(b *builder.Builder) {
			b.Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) (all []reconcile.Request) {
				for i := range keys {
					all = append(all, reconcile.Request{NamespacedName: key(o.GetNamespace(), fmt.Sprint(i))})
				}
				return all
			}))
		}
		NewWithT(t).Expect(failuresUnderSettleFirst(t, c, controlling(flooding, func(context.Context, client.Client, string) (reconcile.Result, error) {
			reconciles.Add(1)
			time.Sleep(8 * time.Millisecond)
			return reconcile.Result{}, nil
		}), func() {
			Eventually(reconciles.Load, time.Minute).Should(BeNumerically(">", 0))
			Expect(reconciles.Load()).To(BeNumerically("<", keys))
		})).To(BeEmpty())
	})

	t.Run("bears with an error and with a held reconcile", func(t *testing.T) {
		var attempts atomic.Int32
		var failing atomic.Bool
		failing.Store(true)
		release := make(chan struct{})
		NewWithT(t).Expect(failuresUnderSettleFirst(t, c, controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			if attempts.Add(1); failing.Load() {
				return reconcile.Result{}, errors.New("on purpose")
			}
			<-release
			return ensure(ctx, cl, secret(name))
		}), func() {
			Eventually(attempts.Load, time.Minute).Should(BeNumerically(">", 2))
			failing.Store(false)
			Consistently(answered).Should(beNotFound())
			close(release)
			Eventually(answered, time.Minute).Should(Succeed())
		})).To(BeEmpty())
	})
}
