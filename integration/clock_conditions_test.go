package integration

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
	"github.com/steadyenv/steadyenv/testhook"
)

// The operator gives a Service a condition for each of its labels. Update sends protobuf, and Patch sends JSON.
func TestAConditionIsAsOldAsItIs(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"update", "patch", "stamped by the clock", "without the clock"} {
		t.Run(how, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			services := func(b *builder.Builder) { b.For(&corev1.Service{}) }
			startOperator(t, c, operator.Config{Setup: controlling(services, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
				var service corev1.Service
				if name != "a" || cl.Get(ctx, key("default", name), &service) != nil {
					return reconcile.Result{}, nil
				}
				before, condition := service.DeepCopy(), metav1.Condition{Status: metav1.ConditionTrue, Reason: "Labelled"}
				if how != "without the clock" {
					if now := testhook.Clock(ctx).Now(); how == "stamped by the clock" {
						condition.LastTransitionTime.Time = now
					}
				}
				for condition.Type = range service.Labels {
					meta.SetStatusCondition(&service.Status.Conditions, condition)
				}
				if how == "patch" {
					return reconcile.Result{}, cl.Status().Patch(ctx, &service, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
				}
				return reconcile.Result{}, cl.Status().Update(ctx, &service)
			})})
			service := &corev1.Service{ObjectMeta: named("default", "a"), Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}}
			service.Labels = map[string]string{"Old": ""}
			g.Expect(c.Client().Create(ctx, service)).To(Succeed())
			framework.FastForward(t, 2*time.Hour, c)
			before := service.DeepCopy()
			service.Labels["New"] = ""
			g.Expect(c.Client().Patch(ctx, service, client.MergeFrom(before))).To(Succeed())
			framework.Settle(t, c)

			g.Expect(c.Client().Get(ctx, key("default", "a"), service)).To(Succeed())
			setAfter := func(condition string) time.Duration {
				return meta.FindStatusCondition(service.Status.Conditions, condition).LastTransitionTime.Sub(service.CreationTimestamp.Time).Round(time.Hour)
			}
			g.Expect(setAfter("Old")).To(BeZero())
			if how == "without the clock" {
				g.Expect(setAfter("New")).To(BeZero())
			} else {
				g.Expect(setAfter("New")).To(Equal(2 * time.Hour))
			}
		})
	}
}

// The operator notes the real time in a ConfigMap, and deletes that an hour later by its own clock.
func TestStoryNamesTwoClocks(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	test := newFakeT(t, "clocks")
	startOperator(test, c, operator.Config{Setup: controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		obj := configMap(name)
		if cl.Get(ctx, key("default", name), obj) != nil {
			return reconcile.Result{}, nil
		}
		done, err := time.Parse(time.RFC3339, obj.Data["done"])
		if err != nil {
			obj.Data = map[string]string{"done": time.Now().Format(time.RFC3339)}
			return reconcile.Result{}, cl.Update(ctx, obj)
		}
		if left := time.Hour - testhook.Clock(ctx).Since(done); left > 0 {
			return reconcile.Result{RequeueAfter: left}, nil
		}
		return reconcile.Result{}, cl.Delete(ctx, obj)
	})})
	framework.FastForward(test, 2*time.Hour, c)
	framework.Create(test, c, configMap("a"))
	framework.Settle(test, c)
	test.Errorf("it has expired: %v", get(c.Client(), configMap("a"))())
	g.Expect(storyOf(g, test)).To(openWith(`data.done of ConfigMap default/a is from the real clock, and testhook.Clock is 2h0m0s ahead`,
		`which deleted ConfigMap default/a`))
}
