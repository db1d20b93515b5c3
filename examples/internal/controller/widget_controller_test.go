package controller_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest/komega"

	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/framework"
)

var _ = Describe("a widget", func() {
	var widget *v2.Widget

	BeforeEach(func() {
		namespace := framework.Namespace(GinkgoT(), c)
		widget = &v2.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "door"}, Spec: v2.WidgetSpec{Color: "red"}}
		framework.Create(GinkgoT(), c, widget)
		framework.Settle(GinkgoT(), c)
		Expect(komega.Object(widget)()).To(HaveField("Status.Painted", "red"))
	})

	It("is painted again after a restart", func(ctx SpecContext) {
		Expect(op.Restart(ctx)).To(Succeed())
		Expect(komega.Update(widget, func() { widget.Spec.Color = "blue" })()).To(Succeed())
		framework.Settle(GinkgoT(), c)
		Expect(komega.Object(widget)()).To(HaveField("Status.Painted", "blue"))
		Expect(op.Logs()).To(ContainElement(And(ContainSubstring("painted"), ContainSubstring("blue"))))
	})

	It("takes its ConfigMap with it", func(ctx SpecContext) {
		config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: widget.Namespace, Name: widget.Name}}
		Expect(komega.Get(config)()).To(Succeed())
		Expect(c.Client().Delete(ctx, widget)).To(Succeed())
		framework.Settle(GinkgoT(), c)
		Expect(komega.Get(config)()).To(MatchError(apierrors.IsNotFound, "not found"))
	})
})
