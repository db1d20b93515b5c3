// Package audited has a small operator with a planted bug, which Audit finds from a sample alone. `make planted` runs it.
package audited

import (
	"context"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/examples/api"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

type painter struct{ client.Client }

func (p painter) Reconcile(ctx context.Context, widget *v2.Widget) (ctrl.Result, error) {
	config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: widget.Namespace, Name: widget.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, p.Client, config, func() error {
		if widget.Spec.Color != "" {
			config.Data = map[string]string{"color": widget.Spec.Color}
		}
		return ctrl.SetControllerReference(widget, config, p.Scheme())
	})
	return ctrl.Result{}, err
}

func setup(_ context.Context, mgr ctrl.Manager) error {
	if err := ctrl.NewWebhookManagedBy(mgr, &v2.Widget{}).Complete(); err != nil { // for conversion
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).For(&v2.Widget{}).Owns(&corev1.ConfigMap{}).
		Complete(reconcile.AsReconciler(mgr.GetClient(), painter{mgr.GetClient()}))
}

// framework.Audit would fail this test with the finding.
func TestAuditFindsTheBug(t *testing.T) {
	g := NewWithT(t)
	c := framework.Start(t, cluster.Config{Env: &envtest.Environment{Scheme: api.Scheme(), CRDDirectoryPaths: []string{"../../config/crd/bases"}}})
	report, err := audit.Run(t.Context(), c, audit.Config{Operator: operator.Config{Setup: setup}, Samples: []string{"widget.yaml"}})
	g.Expect(err).To(Succeed())
	g.Expect(report.Findings).To(ConsistOf(HaveField("Plan", "Widget door: leave out spec.color")))
	fmt.Printf("\n%s\n\n%s\n\n", report.Findings[0], report)
}
