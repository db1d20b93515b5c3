package plain_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest/komega"

	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/kubelet"
	"github.com/steadyenv/steadyenv/operator"
)

func TestWidgetIsShownOnceItIsPrimed(t *testing.T) {
	g, cfg := NewWithT(t), config()
	cfg.Nodes = 3
	c := framework.Start(t, cfg)
	restricted := framework.Bind(t, c, operator.RBAC{Paths: []string{"../../config/rbac"}})
	framework.StartOperator(t, c, operator.Config{Setup: setup, RESTConfig: restricted})
	widget := &v2.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "door"}, Spec: v2.WidgetSpec{Replicas: 2}}
	current := komega.New(c.Client()).Object(widget)

	framework.Create(t, c, widget)
	framework.Settle(t, c)
	var pods corev1.PodList
	g.Expect(c.Client().List(t.Context(), &pods)).To(Succeed())
	g.Expect(pods.Items).To(HaveLen(1), "only the Job runs")

	g.Expect(c.Kubelet().Exit(t.Context(), client.ObjectKeyFromObject(&pods.Items[0]), 0)).To(Succeed())
	framework.Settle(t, c)
	g.Expect(current()).To(HaveField("Status.Ready", int32(2)))

	framework.PodRule(t, c, kubelet.Unready{Match: kubelet.Match{Selector: "app=display"}})
	framework.Settle(t, c)
	g.Expect(current()).To(HaveField("Status.Ready", int32(0)))
}
