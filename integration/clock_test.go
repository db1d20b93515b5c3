package integration

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
	"github.com/steadyenv/steadyenv/testhook"
)

func TestFastForwardEndsAWaitOnTheOperatorsClock(t *testing.T) {
	t.Parallel()
	for name, wait := range map[string]func(ctx context.Context, then func()){
		"in a reconcile": func(ctx context.Context, then func()) {
			testhook.Clock(ctx).Sleep(10 * time.Minute)
			then()
		},
		"declared busy": func(ctx context.Context, then func()) {
			done := testhook.Busy(ctx, "a grace period")
			go func() {
				defer done()
				<-testhook.Clock(ctx).After(10 * time.Minute)
				then()
			}()
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			startOperator(t, c, operator.Config{Setup: controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
				wait(ctx, func() { _, _ = ensure(context.Background(), cl, secret(name)) })
				return reconcile.Result{}, nil
			})})
			g.Expect(errors.Join(c.Client().Create(ctx, configMap("a")), c.Client().Create(ctx, configMap("b")))).To(Succeed())
			framework.FastForward(t, 5*time.Minute, c)
			g.Expect(get(c.Client(), secret("a"))()).To(beNotFound())
			framework.FastForward(t, time.Hour, c)
			g.Expect(errors.Join(get(c.Client(), secret("a"))(), get(c.Client(), secret("b"))())).To(Succeed())
		})
	}
}

func TestFastForwardFiresEachPollOnce(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]func(reconcileFunc) setup{"managed": func(fn reconcileFunc) setup { return controlling(nil, fn) }, "unmanaged": unmanaged} {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			var polls atomic.Int32
			startOperator(t, c, operator.Config{Setup: kind(func(context.Context, client.Client, string) (reconcile.Result, error) {
				polls.Add(1)
				return reconcile.Result{RequeueAfter: time.Hour}, nil
			})})
			g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
			g.Expect(operator.FastForward(ctx, math.MaxInt64, c)).To(failWith("too long"))
			framework.FastForward(t, 100*time.Hour+30*time.Minute, c)
			g.Expect(polls.Load()).To(BeEquivalentTo(101))
		})
	}
}

// The operator deletes each ConfigMap an hour after its creation.
func TestAnObjectIsAsOldAsItIs(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(context.Context, client.Client, client.Object) error{
		"from the cache":        func(context.Context, client.Client, client.Object) error { return nil },
		"from a write's answer": func(ctx context.Context, cl client.Client, obj client.Object) error { return cl.Update(ctx, obj) },
	} {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			startOperator(t, c, operator.Config{Setup: controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
				obj, clock := configMap(name), testhook.Clock(ctx)
				if cl.Get(ctx, key("default", name), obj) != nil {
					return reconcile.Result{}, nil
				}
				if err := prepare(ctx, cl, obj); err != nil {
					return reconcile.Result{}, err
				}
				if left := time.Hour - clock.Since(obj.CreationTimestamp.Time); left > 0 {
					return reconcile.Result{RequeueAfter: left}, nil
				}
				return reconcile.Result{}, cl.Delete(ctx, obj)
			})})
			exist := func() []bool {
				return []bool{get(c.Client(), configMap("old"))() == nil, get(c.Client(), configMap("new"))() == nil}
			}
			g.Expect(c.Client().Create(ctx, configMap("old"))).To(Succeed())
			framework.FastForward(t, 40*time.Minute, c)
			g.Expect(c.Client().Create(ctx, configMap("new"))).To(Succeed())
			framework.FastForward(t, 40*time.Minute, c)
			g.Expect(exist()).To(Equal([]bool{false, true}))
			framework.FastForward(t, 25*time.Minute, c)
			g.Expect(exist()).To(Equal([]bool{false, false}))
		})
	}
}
