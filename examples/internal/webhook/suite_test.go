package webhook_test

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/examples/api"
	v1 "github.com/steadyenv/steadyenv/examples/api/v1"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/examples/internal/webhook"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/ginkgoenv"
	"github.com/steadyenv/steadyenv/operator"
)

func TestWebhooks(t *testing.T) {
	if testing.Short() {
		t.Skip("needs kube-apiserver and etcd")
	}
	RegisterFailHandler(Fail)
	RunSpecs(t, "Webhooks")
}

var c *cluster.Cluster

var _ = ginkgoenv.Guard()

// The first process runs the cluster and the operator, and every process attaches.
var _ = SynchronizedBeforeSuite(func() []byte {
	shared := framework.Start(GinkgoT(), cluster.Config{Env: &envtest.Environment{
		Scheme:                api.Scheme(),
		CRDDirectoryPaths:     []string{"../../config/crd/bases"},
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"../../config/webhook"}},
	}})
	framework.StartOperator(GinkgoT(), shared, operator.Config{Setup: webhook.Setup, Replicas: 2})
	return shared.Kubeconfig()
}, func(kubeconfig []byte) {
	rc, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	Expect(err).NotTo(HaveOccurred())
	c = framework.Attach(GinkgoT(), rc, cluster.Config{Scheme: api.Scheme()})
})

var _ = Describe("the webhooks", func() {
	var meta metav1.ObjectMeta

	BeforeEach(func() { meta = metav1.ObjectMeta{Namespace: framework.Namespace(GinkgoT(), c), Name: "door"} })

	It("default the color", func() {
		widget := &v2.Widget{ObjectMeta: meta}
		framework.Create(GinkgoT(), c, widget)
		Expect(widget.Spec.Color).To(Equal("grey"))
	})

	It("refuse an invisible widget", func(ctx SpecContext) {
		err := c.Client().Create(ctx, &v2.Widget{ObjectMeta: meta, Spec: v2.WidgetSpec{Color: "invisible"}})
		Expect(err).To(MatchError(ContainSubstring("must be visible")))
	})

	It("convert between versions", func(ctx SpecContext) {
		old := &v1.Widget{ObjectMeta: meta, Paint: "green"}
		framework.Create(GinkgoT(), c, old)
		var current v2.Widget
		Expect(c.Client().Get(ctx, client.ObjectKeyFromObject(old), &current)).To(Succeed())
		Expect(current.Spec.Color).To(Equal("green"))
	})
})
