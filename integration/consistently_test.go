//go:build go1.26

package integration

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

// Not parallel: it replaces Gomega's Default, and other tests' timers would keep a Consistently going.
func TestConsistentlyUnderSettleFirst(t *testing.T) {
	c := framework.Take(t, plainPool)

	t.Run("ends when nothing can happen", func(t *testing.T) {
		daily := controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			return reconcile.Result{RequeueAfter: 24 * time.Hour}, second(ensure(ctx, cl, secret(name)))
		})
		recording := func(_ context.Context, mgr manager.Manager) error {
			mgr.GetEventRecorder("maps").Eventf(configMap("a"), nil, corev1.EventTypeNormal, "Seen", "Look", "")
			return nil
		}
		answered, polls := get(c.Client(), secret("a")), 0
		counted := func() error { polls++; return answered() }
		NewWithT(t).Expect(failuresUnderSettleFirst(t, c, all(daily, recording), func() {
			framework.Always(t, c, atMostOneSecret)
			Consistently(counted, time.Minute, 100*time.Millisecond).Should(Succeed())
			Consistently(func(g Gomega) { g.Expect(counted()).To(Succeed()) }).Within(time.Minute).ProbeEvery(100 * time.Millisecond).Should(Succeed())
			Consistently(answered, time.Minute).ShouldNot(Succeed(), "wrong from the start")
		})).To(ConsistOf(ContainSubstring("wrong from the start")))
		NewWithT(t).Expect(polls).To(BeNumerically("<", 500), "of Gomega's 1,200")
	})

	// Each habit calls wake again and again, and the first call after the Consistently's third poll breaks it.
	const period = 300 * time.Millisecond
	var polls atomic.Int32
	var broken atomic.Bool
	wake := func() { broken.Store(polls.Load() >= 3) }
	rearming := func(arm func(then func())) func(context.Context) {
		return func(ctx context.Context) {
			var again func()
			again = func() {
				if ctx.Err() == nil {
					wake()
					arm(again)
				}
			}
			arm(again)
		}
	}
	afterFunc := rearming(func(then func()) { time.AfterFunc(period, then) })
	looping := func(pause func()) func(context.Context) {
		return rearming(func(then func()) { go func() { pause(); then() }() })
	}
	limiter := flowcontrol.NewTokenBucketRateLimiter(float32(time.Second/period), 1)
	ticker := time.Tick(period)
	inOperator := func(begin func(context.Context)) setup {
		return func(ctx context.Context, _ manager.Manager) error { begin(ctx); return nil }
	}
	for name, habit := range map[string]struct {
		operator setup
		spec     func(context.Context)
	}{
		"a RequeueAfter": {operator: controlling(nil, func(context.Context, client.Client, string) (reconcile.Result, error) {
			wake()
			return reconcile.Result{RequeueAfter: period}, nil
		})},
		"a time.AfterFunc": {operator: inOperator(afterFunc)},
		"a ticker":         {operator: inOperator(looping(func() { <-ticker }))},
		"a context's deadline": {operator: inOperator(rearming(func(then func()) {
			ctx, cancel := context.WithTimeout(context.Background(), period)
			context.AfterFunc(ctx, func() { cancel(); then() })
		}))},
		"a timer inside a library": {operator: inOperator(looping(func() { _ = limiter.Wait(context.Background()) }))},
		"the resync of an informer": {operator: func(ctx context.Context, mgr manager.Manager) error {
			factory := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(mgr.GetConfig()), time.Second)
			defer factory.Start(ctx.Done())
			return second(factory.Core().V1().ConfigMaps().Informer().AddEventHandler(
				toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { wake() }}))
		}},
		"the spec's time.AfterFunc": {spec: afterFunc},
		"the spec's ticker":         {spec: looping(func() { <-ticker })},
		"the spec's sleep":          {spec: looping(func() { time.Sleep(period) })},
	} {
		t.Run("sees "+name, func(t *testing.T) {
			polls.Store(0)
			broken.Store(false)
			idle := func(context.Context, manager.Manager) error { return nil }
			NewWithT(t).Expect(failuresUnderSettleFirst(t, c, idle, func() {
				if habit.operator != nil {
					startOperator(t, c, operator.Config{Setup: habit.operator})
				} else {
					habit.spec(t.Context())
				}
				Consistently(func() bool { defer polls.Add(1); return broken.Load() }, time.Minute).Should(BeFalse(), "it has woken")
			})).To(ConsistOf(ContainSubstring("it has woken")))
		})
	}
}
