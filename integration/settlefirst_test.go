package integration

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/gomegaenv"
	"github.com/steadyenv/steadyenv/operator"
)

// Not parallel: it replaces Gomega's Default.
func TestSettleFirst(t *testing.T) {
	c, before := framework.Take(t, plainPool), Default
	// run gives a spec an operator and the ConfigMap a, and returns the messages of the waits that have failed.
	run := func(t *testing.T, habit setup, spec func()) (failures []string) {
		t.Cleanup(func() { Default = before })
		Default = NewGomega(func(message string, _ ...int) { failures = append(failures, message) })
		framework.Reset(t, c)
		gomegaenv.SettleFirst(t, c)
		startOperator(t, c, operator.Config{Setup: habit})
		NewWithT(t).Expect(c.Client().Create(t.Context(), configMap("a"))).To(Succeed())
		spec()
		return failures
	}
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
		NewWithT(t).Expect(run(t, inTwoPasses, func() {
			Eventually(answered, time.Minute).Should(Succeed())
			Expect(c.Client().Delete(t.Context(), secret("a"))).To(Succeed())
			Eventually(answered, 500*time.Millisecond).Should(Succeed(), "it is made again")
		})).To(ConsistOf(ContainSubstring("it is made again")))
	})

	t.Run("ends a Consistently when nothing can happen", func(t *testing.T) {
		daily := controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			return reconcile.Result{RequeueAfter: 24 * time.Hour}, second(ensure(ctx, cl, secret(name)))
		})
		recording := func(_ context.Context, mgr manager.Manager) error {
			mgr.GetEventRecorder("maps").Eventf(configMap("a"), nil, corev1.EventTypeNormal, "Seen", "Look", "")
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		NewWithT(t).Expect(run(t, all(daily, recording), func() {
			Consistently(ctx, answered, time.Hour).Should(Succeed())
			Consistently(ctx, func(g Gomega) { g.Expect(answered()).To(Succeed()) }).WithTimeout(time.Hour).Should(Succeed())
			Consistently(ctx, answered, time.Hour).ShouldNot(Succeed(), "wrong from the start")
		})).To(ConsistOf(ContainSubstring("wrong from the start")))
	})

	// Each of these deletes the Secret once the Consistently has looked for the first time.
	var looked atomic.Bool
	removeLater := func(ctx context.Context, cl client.Client) error {
		if looked.Load() {
			return client.IgnoreNotFound(cl.Delete(ctx, secret("a")))
		}
		return second(ensure(ctx, cl, secret("a")))
	}
	for name, habit := range map[string]setup{
		"a RequeueAfter": controlling(nil, func(ctx context.Context, cl client.Client, _ string) (reconcile.Result, error) {
			return reconcile.Result{RequeueAfter: 300 * time.Millisecond}, removeLater(ctx, cl)
		}),
		"a ticker": all(echo(nil), func(ctx context.Context, mgr manager.Manager) error {
			go func() {
				for tick := time.Tick(300 * time.Millisecond); ctx.Err() == nil; <-tick {
					_ = removeLater(ctx, mgr.GetClient())
				}
			}()
			return nil
		}),
	} {
		t.Run("lets a Consistently see "+name, func(t *testing.T) {
			looked.Store(false)
			NewWithT(t).Expect(run(t, habit, func() {
				Consistently(func() error { defer looked.Store(true); return answered() }, time.Minute).Should(Succeed())
			})).To(ConsistOf(ContainSubstring("not found")))
		})
	}

	t.Run("bears with an error and with a held reconcile", func(t *testing.T) {
		var attempts atomic.Int32
		var failing atomic.Bool
		failing.Store(true)
		release := make(chan struct{})
		NewWithT(t).Expect(run(t, controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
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
