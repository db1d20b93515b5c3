package docs

import (
	"context"
	"embed"
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/await"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/ginkgoenv"
	"github.com/steadyenv/steadyenv/framework/gomegaenv"
	"github.com/steadyenv/steadyenv/operator"
)

// These are the manual's snippets that no example has. They are compiled, not run.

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

func _(t *testing.T, c *cluster.Cluster, queue, job client.Object) {
	enter := framework.Fixture(t, framework.Rewind, func() { framework.Create(t, c, queue) }, c)
	t.Run("admits a job", func(t *testing.T) {
		enter(t)
		framework.Create(t, c, job)
	})
}

func _(testEnv *envtest.Environment, scheme *runtime.Scheme, setup func(context.Context, ctrl.Manager) error) (k8sClient client.Client) {
	var c *cluster.Cluster
	var _ = ginkgoenv.Guard()

	var _ = BeforeSuite(func() {
		c = framework.Start(GinkgoT(), cluster.Config{Env: testEnv, Scheme: scheme})
		k8sClient = c.Client()
		gomegaenv.SettleFirst(GinkgoT(), c)
	})

	var _ = Describe("the reconciler", func() {
		ginkgoenv.Fixture(&c, framework.Reset, func() {
			framework.StartOperator(GinkgoT(), c, operator.Config{Setup: setup})
		})
		// The specs stay as they are.
	})
	return k8sClient
}

func _(c *cluster.Cluster, readyHasChildren func(context.Context, client.Reader) error) {
	gomegaenv.SettleFirst(GinkgoT(), c)
	framework.Always(GinkgoT(), c, readyHasChildren)
}

func _(t *testing.T, c *cluster.Cluster, runController func(context.Context, kubernetes.Interface) error) {
	framework.StartOperator(t, c, operator.Config{Run: func(ctx context.Context, cfg *rest.Config) error {
		return runController(ctx, kubernetes.NewForConfigOrDie(cfg))
	}})
}

func _(ctx context.Context, t *testing.T, c *cluster.Cluster, widget client.Object, reconciler reconcile.Reconciler) {
	framework.Create(t, c, widget)
	Expect(reconciler.Reconcile(ctx, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(widget)})).To(BeZero())
}

func _(t *testing.T, c *cluster.Cluster, fakeCloud http.Handler, setupWithCloud func(string) func(context.Context, ctrl.Manager) error) {
	cloud := framework.StandIn(t, c, fakeCloud)
	framework.StartOperator(t, c, operator.Config{Setup: setupWithCloud(cloud.URL())})
	framework.Inject(t, cloud, fault.DropReply{Match: fault.Match{Verb: "create", Name: "/v1/buckets"}, Times: 1})
}

func _(t *testing.T, c *cluster.Cluster) {
	framework.ExecOperator(t, c, operator.Command{Dir: "..", Package: "./cmd"})
}
