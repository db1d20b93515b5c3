package integration

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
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
