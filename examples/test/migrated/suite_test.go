// This is the suite of docs/migrating.md, which has a framework of its own and three clusters.
package migrated_test

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/examples/api"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/examples/internal/controller"
	"github.com/steadyenv/steadyenv/examples/internal/webhook"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/ginkgoenv"
	"github.com/steadyenv/steadyenv/framework/gomegaenv"
	"github.com/steadyenv/steadyenv/operator"
	"github.com/steadyenv/steadyenv/testhook"
)

func TestMigrated(t *testing.T) {
	if testing.Short() {
		t.Skip("needs kube-apiserver and etcd")
	}
	RegisterFailHandler(Fail)
	RunSpecs(t, "Migrated")
}

// Framework is the suite's own type. There is one for each cluster.
type Framework struct {
	*cluster.Cluster
	manager *operator.Operator
}

func config(name string) cluster.Config {
	return cluster.Config{Name: name, Env: &envtest.Environment{
		Scheme:                api.Scheme(),
		CRDDirectoryPaths:     []string{"../../config/crd/bases"},
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"../../config/webhook", "testdata"}},
	}}
}

func (f *Framework) StartManager(setup func(context.Context, ctrl.Manager) error) {
	f.manager = framework.StartOperator(GinkgoT(), f.Cluster, operator.Config{
		Name:            f.Name() + "-manager",
		PartialWebhooks: true, // testdata has a webhook that this suite does not serve
		Options:         func(o *ctrl.Options) { o.Controller.MaxConcurrentReconciles = 2 },
		Setup: func(ctx context.Context, mgr ctrl.Manager) error {
			return errors.Join(setup(ctx, mgr), webhook.Setup(ctx, mgr))
		},
	})
}

// StopManager ends the manager for the rest of the spec.
func (f *Framework) StopManager() {
	f.manager.Kill()
	DeferCleanup(f.manager.Restart)
}

var hub, worker1, worker2 Framework

func all() []*cluster.Cluster {
	return []*cluster.Cluster{hub.Cluster, worker1.Cluster, worker2.Cluster}
}

var _ = ginkgoenv.Guard()

var _ = BeforeSuite(func() {
	cs := framework.StartAll(GinkgoT(), config("hub"), config("worker1"), config("worker2"))
	hub.Cluster, worker1.Cluster, worker2.Cluster = cs[0], cs[1], cs[2]
	gomegaenv.WakeOnWrites(GinkgoT(), all()...)
	worker1.StartManager(controller.Setup)
	worker2.StartManager(controller.Setup)
	hub.StartManager(func(ctx context.Context, mgr ctrl.Manager) error {
		return controller.SetupDispatcher(mgr, testhook.Adopt(ctx, worker1.RESTConfig()), testhook.Adopt(ctx, worker2.RESTConfig()))
	})
})

var _ = Describe("a red widget on the hub", Ordered, ContinueOnFailure, func() {
	var door metav1.ObjectMeta
	ginkgoenv.Fixture(all, framework.Rewind, func() {
		door = metav1.ObjectMeta{Namespace: framework.Namespace(GinkgoT(), all()...), Name: "door"}
		Expect(hub.Client().Create(context.Background(), &v2.Widget{ObjectMeta: door, Spec: v2.WidgetSpec{Color: "red"}})).To(Succeed())
	})
	colorOn := func(ctx context.Context, f Framework) (string, error) {
		paint := &corev1.ConfigMap{ObjectMeta: door}
		err := f.Client().Get(ctx, client.ObjectKeyFromObject(paint), paint)
		return paint.Data["color"], err
	}

	It("is painted again when it changes", func(ctx SpecContext) {
		blue := client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"color":"blue"}}`))
		Expect(hub.Client().Patch(ctx, &v2.Widget{ObjectMeta: door}, blue)).To(Succeed())
		Eventually(ctx, colorOn, time.Minute, time.Second).WithArguments(worker1).Should(Equal("blue"))
	})

	It("loses its paint on a worker whose manager is down", func(ctx SpecContext) {
		worker1.StopManager()
		for _, f := range []Framework{worker1, worker2} {
			Expect(f.Client().Delete(ctx, &corev1.ConfigMap{ObjectMeta: door})).To(Succeed())
		}
		framework.Settle(GinkgoT(), all()...)
		Expect(colorOn(ctx, worker1)).Error().To(MatchError(ContainSubstring("not found")))
		Expect(colorOn(ctx, worker2)).To(Equal("red"))
	})

	It("begins each spec red on both workers", func(ctx SpecContext) {
		Expect(colorOn(ctx, worker1)).To(Equal("red"))
		Expect(colorOn(ctx, worker2)).To(Equal("red"))
	})
})
