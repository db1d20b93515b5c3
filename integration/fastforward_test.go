package integration

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
	"github.com/steadyenv/steadyenv/testhook"
)

func TestFastForwardFiresTimersInOrder(t *testing.T) {
	t.Parallel()
	type reconciler = func(context.Context, client.Client, string) (reconcile.Result, error)
	for name, build := range map[string]func(reconciler) setup{
		"priority queue": func(fn reconciler) setup { return controlling(nil, fn) },
		"plain queue": func(fn reconciler) setup {
			return controlling(func(b *builder.Builder) {
				b.For(&corev1.ConfigMap{}).WithOptions(controller.Options{NewQueue: plainQueue})
			}, fn)
		},
		"typed": func(fn reconciler) setup { return typed(0, fn) },
	} {
		t.Run(name, func(t *testing.T) {
			g, _, c := borrow(t, plainPool)
			var ticks transcript
			began := time.Now()
			startOperator(t, c, operator.Config{Setup: build(func(ctx context.Context, _ client.Client, name string) (reconcile.Result, error) {
				ticks.add(fmt.Sprint(name, " at ", testhook.Clock(ctx).Since(began).Round(10*time.Minute)))
				return reconcile.Result{RequeueAfter: must(time.ParseDuration(name))}, nil
			})})
			framework.Create(t, c, configMap("1h"), configMap("100m"))
			framework.FastForward(t, 50*time.Minute, c)
			g.Expect(ticks.all()).To(ConsistOf("1h at 0s", "100m at 0s"))
			framework.FastForward(t, 160*time.Minute, c)
			g.Expect(ticks.all()[2:]).To(Equal([]string{"1h at 1h0m0s", "100m at 1h40m0s", "1h at 2h0m0s", "1h at 3h0m0s", "100m at 3h20m0s"}))
			framework.FastForward(t, 1230*time.Minute, c)
			g.Expect(strings.Count(ticks.text(), "1h at")).To(Equal(25), "a whole day has passed")
		})
	}
}

func TestClock(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	var now func() time.Time
	startOperator(t, c, operator.Config{Setup: func(ctx context.Context, mgr manager.Manager) error {
		operatorClock := testhook.Clock(ctx)
		now = operatorClock.Now
		operatorClock.AfterFunc(90*time.Minute, func() { _, _ = ensure(ctx, mgr.GetClient(), secret("once")) })
		ticker := operatorClock.NewTicker(time.Hour)
		return running(func(ctx context.Context) error {
			for i := 1; ; i++ {
				select {
				case <-ticker.C():
					_, _ = ensure(ctx, mgr.GetClient(), secret(fmt.Sprint("tick-", i)))
				case <-ctx.Done():
					return nil
				}
			}
		})(ctx, mgr)
	}})
	lead := func() time.Duration { return time.Until(now()).Round(time.Minute) }
	secrets := func() (names []string) {
		var list corev1.SecretList
		g.Expect(c.Client().List(ctx, &list)).To(Succeed())
		for _, s := range list.Items {
			names = append(names, s.Name)
		}
		return names
	}
	framework.FastForward(t, 80*time.Minute, c)
	g.Expect(secrets()).To(ConsistOf("tick-1"))
	test := newFakeT(t, "checkpoint")
	framework.Checkpoint(test, c)
	framework.FastForward(t, 100*time.Minute, c)
	g.Expect(secrets()).To(ConsistOf("tick-1", "once", "tick-2", "tick-3"))
	g.Expect(lead()).To(Equal(3 * time.Hour))

	reset(g, c)
	g.Expect(lead()).To(Equal(80 * time.Minute))
	g.Expect(test.end()).To(BeEmpty())
	reset(g, c)
	g.Expect(lead()).To(BeZero())
	g.Expect(operator.FastForward(ctx, -time.Second, c)).To(failWith("negative"))
	g.Expect(testhook.Clock(ctx)).To(Equal(clock.RealClock{}))
}

func TestFastForwardEndsBesideAFastPoller(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	var polls atomic.Int32
	startOperator(t, c, operator.Config{Setup: controlling(nil, func(context.Context, client.Client, string) (reconcile.Result, error) {
		polls.Add(1)
		return reconcile.Result{RequeueAfter: 100 * time.Microsecond}, nil
	})})
	framework.Create(t, c, configMap("a"))
	framework.FastForward(t, 5*time.Millisecond, c)
	g.Expect(polls.Load()).To(BeNumerically(">=", 50))
	g.Eventually(polls.Load).Should(BeNumerically(">", polls.Load()+10), "it goes on by itself afterwards")
}
