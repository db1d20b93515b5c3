package docs

import (
	"context"
	"embed"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/await"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

// These are the manual's snippets that no example has. They are compiled, not run.

func _(testEnv *envtest.Environment, setup func(ctrl.Manager) error) (k8sClient client.Client) {
	c := framework.Start(GinkgoT(), cluster.Config{Env: testEnv})
	k8sClient = c.Client()
	framework.StartOperator(GinkgoT(), c, operator.Config{
		Setup: func(_ context.Context, mgr ctrl.Manager) error { return setup(mgr) },
	})
	return k8sClient
}

func _(embedded embed.FS) cluster.Config {
	cfg := cluster.Config{CRDs: []crdinstall.Source{
		crdinstall.Paths("../config/crd/bases"),
		crdinstall.FS(embedded, "crds/*.yaml"),
		crdinstall.Without(crdinstall.Module("github.com/ray-project/kuberay/ray-operator", "config/crd/bases"), "rayservices.ray.io"),
	}}
	return cfg
}

func _(ctx context.Context, t *testing.T, c *cluster.Cluster, proxy *fault.Proxy, workload, job client.Object) {
	hold := framework.Inject(t, proxy, fault.HoldEvents{Match: fault.Match{Resource: "workloads.kueue.x-k8s.io"}})
	framework.Create(t, c, workload)
	Expect(hold.WaitHit(ctx)).To(Succeed())
	framework.Create(t, c, job) // the operator sees this first
	Expect(hold.Remove(ctx)).To(Succeed())
}

func _(ctx context.Context, t *testing.T, c *cluster.Cluster, quota *corev1.ResourceQuota) {
	framework.Create(t, c, quota)
	used := corev1.ResourceList{"pods": resource.MustParse("0")}
	Expect(await.Quota(ctx, c.RESTConfig(), client.ObjectKeyFromObject(quota), used)).To(Succeed())
}

func _(c *cluster.Cluster) {
	BeforeEach(func() { framework.Reset(GinkgoT(), c) })
}

func _(ctx context.Context, t *testing.T, c *cluster.Cluster, backup, job client.Object) {
	framework.Create(t, c, backup)
	framework.Settle(t, c)
	Expect(c.Client().Get(ctx, client.ObjectKeyFromObject(job), job)).To(Succeed())

	framework.FastForward(t, 24*time.Hour, c)
}

func _(op *operator.Operator) (featureEnabled bool) {
	It("is restarted with another configuration", func(ctx SpecContext) {
		featureEnabled = true // Setup reads this
		Expect(op.Restart(ctx)).To(Succeed())
	})
	return featureEnabled
}

func _(t *testing.T, c *cluster.Cluster, queue, job client.Object) {
	enter := framework.Fixture(t, framework.Rewind, func() { framework.Create(t, c, queue) }, c)
	t.Run("admits a job", func(t *testing.T) {
		enter(t)
		framework.Create(t, c, job)
	})
}
