package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

// adopter is a controller whose Jobs adopt the workload of their name, which a
// ConfigMap stands for. Unless corrected, a workload's event does not wake it.
type adopter struct {
	corrected bool
	cache     client.Reader
	outcomes  transcript
}

func (a *adopter) setup(ctx context.Context, mgr manager.Manager) error {
	a.cache = mgr.GetCache()
	b := builder.ControllerManagedBy(mgr).For(&batchv1.Job{})
	if a.corrected {
		b = b.Watches(&corev1.ConfigMap{}, &handler.EnqueueRequestForObject{})
	} else if _, err := mgr.GetCache().GetInformer(ctx, &corev1.ConfigMap{}); err != nil {
		return err
	}
	return b.Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		if a.cache.Get(ctx, req.NamespacedName, &batchv1.Job{}) == nil {
			a.outcomes.add(fmt.Sprint(req.Name, " adopted=", a.cache.Get(ctx, req.NamespacedName, &corev1.ConfigMap{}) == nil))
		}
		return reconcile.Result{}, nil
	}))
}

// adopts creates a workload and then its Job. It calls between after the first,
// and release when the Job has been reconciled.
func (a *adopter) adopts(g *WithT, c *cluster.Cluster, name string, between, release func()) bool {
	g.Expect(c.Client().Create(context.Background(), configMap(name))).To(Succeed())
	between()
	g.Expect(c.Client().Create(context.Background(), &batchv1.Job{ObjectMeta: named("default", name), Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{
		Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "a", Image: "a"}}},
	}}})).To(Succeed())
	g.Eventually(a.outcomes.all).Should(ContainElement(HavePrefix(name + " ")))
	release()
	g.Eventually(a.sees(name)).Should(Succeed())
	adopted := ContainElement(name + " adopted=true")
	if a.corrected {
		g.Eventually(a.outcomes.all).Should(adopted)
	}
	return must(adopted.Match(a.outcomes.all()))
}

func (a *adopter) sees(name string) func() error {
	return func() error { return a.cache.Get(context.Background(), key("default", name), &corev1.ConfigMap{}) }
}

func TestJobBeforeItsWorkload(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	nothing := func() {}
	for _, a := range []*adopter{{}, {corrected: true}} {
		t.Run(fmt.Sprint("corrected=", a.corrected), func(t *testing.T) {
			proxy := framework.Proxy(t, c.RESTConfig())
			startOperator(t, c, operator.Config{Setup: a.setup, RESTConfig: proxy.RESTConfig()})
			name := func(how string, i int) string { return fmt.Sprintf("%s-%t-%d", how, a.corrected, i) }

			// Unaided it is a real flake, so this only asks that it can pass.
			i := 0
			g.Eventually(func() bool {
				i++
				return a.adopts(g, c, name("unaided", i), nothing, nothing)
			}).Should(BeTrue())

			for i := range testkit.Volume(4, 200) {
				hold := must(proxy.Inject(fault.HoldEvents{Match: fault.Match{Resource: "configmaps"}}))
				g.Expect(a.adopts(g, c, name("held", i),
					func() { g.Expect(hold.WaitHit(ctx)).To(Succeed()) },
					func() { g.Expect(hold.Remove(ctx)).To(Succeed()) })).To(Equal(a.corrected))
			}

			caught := false
			for seed := 1; seed <= 10 && !caught; seed++ {
				skew := must(proxy.Inject(fault.Skew{Seed: int64(seed), Max: 500 * time.Millisecond}))
				caught = !a.adopts(g, c, name("skewed", seed), nothing, func() { g.Expect(skew.Remove(ctx)).To(Succeed()) })
			}
			g.Expect(caught).To(Equal(!a.corrected))
		})
	}
}

func TestSkewVariable(t *testing.T) {
	g, c := NewWithT(t), framework.Take(t, plainPool)
	t.Setenv("STEADYENV_SKEW", "42")
	test, a := newFakeT(t, "skewed"), &adopter{}
	startOperator(test, c, operator.Config{Setup: a.setup})
	i := 0
	g.Eventually(func() bool {
		i++
		return a.adopts(g, c, fmt.Sprint("n", i), func() {}, func() {})
	}).Should(BeFalse())
	test.Errorf("not adopted")
	test.end()
	g.Expect(test.log.all()).To(ContainElement(containAll("diagnostics", "STEADYENV_SKEW=42")))
}
