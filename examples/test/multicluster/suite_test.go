package multicluster_test

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/envtest/komega"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/examples/api"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/examples/internal/controller"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/ginkgoenv"
	"github.com/steadyenv/steadyenv/framework/gomegaenv"
	"github.com/steadyenv/steadyenv/operator"
)

func TestMultiCluster(t *testing.T) {
	if testing.Short() {
		t.Skip("needs kube-apiserver and etcd")
	}
	RegisterFailHandler(Fail)
	RunSpecs(t, "Multi-cluster")
}

// This suite serves no webhooks, so Env's scheme has no convertible types.
func config(name string) cluster.Config {
	return cluster.Config{
		Name:   name,
		Env:    &envtest.Environment{Scheme: runtime.NewScheme()},
		Scheme: api.Scheme(),
		CRDs:   []crdinstall.Source{crdinstall.Paths("../../config/crd/bases")},
	}
}

var (
	hub, worker1, worker2 *cluster.Cluster
	link1                 *fault.Proxy
	dispatcher            *operator.Operator
)

var _ = ginkgoenv.Guard()

var _ = BeforeSuite(func() {
	cs := framework.StartAll(GinkgoT(), config("hub"), config("worker1"), config("worker2"))
	hub, worker1, worker2 = cs[0], cs[1], cs[2]
	link1 = framework.Proxy(GinkgoT(), worker1.RESTConfig())
	dispatcher = framework.StartOperator(GinkgoT(), hub, operator.Config{
		Setup: func(_ context.Context, mgr ctrl.Manager) error {
			return controller.SetupDispatcher(mgr, link1.RESTConfig(), worker2.RESTConfig())
		},
	})
})

var _ = Describe("a widget on the hub", func() {
	var widget *v2.Widget
	copyOn := func(c *cluster.Cluster) func() error { return komega.New(c.Client()).Get(widget.DeepCopy()) }

	BeforeEach(func() {
		namespace := framework.Namespace(GinkgoT(), hub, worker1, worker2)
		widget = &v2.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "door"}}
	})

	It("reaches one worker while the other is cut off", func(ctx SpecContext) {
		partition := framework.Inject(GinkgoT(), link1, fault.Partition{})
		framework.ExpectReconcileError(GinkgoT(), dispatcher, link1.RESTConfig().Host)
		framework.Create(GinkgoT(), hub, widget)
		framework.Settle(GinkgoT(), hub, worker1, worker2)
		Expect(copyOn(worker2)()).To(Succeed())
		Expect(copyOn(worker1)()).To(MatchError(apierrors.IsNotFound, "not found"))

		Expect(partition.Remove(ctx)).To(Succeed())
		framework.Settle(GinkgoT(), hub, worker1, worker2)
		Expect(copyOn(worker1)()).To(Succeed())
	})

	// A suite that keeps its Eventually gets quicker by one line, usually in its BeforeSuite.
	It("reaches both workers", func() {
		gomegaenv.WakeOnWrites(GinkgoT(), worker1, worker2)
		framework.Create(GinkgoT(), hub, widget)
		Eventually(copyOn(worker1), time.Minute, time.Second).Should(Succeed())
		Eventually(copyOn(worker2), time.Minute, time.Second).Should(Succeed())
	})
})
