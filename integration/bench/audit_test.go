package bench

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/examples"
	"github.com/steadyenv/steadyenv/examples/api"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/operator"
)

func BenchmarkAudit(b *testing.B) {
	c := started(b, cluster.Config{Env: &envtest.Environment{
		Scheme:                api.Scheme(),
		CRDDirectoryPaths:     []string{"../../examples/config/crd/bases"},
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"../../examples/config/webhook"}},
	}})
	widgets := operator.Config{Setup: examples.Setup}
	var ordinary, cases series
	for range 3 {
		op := must(operator.Start(ctx, c, widgets))
		for range 10 {
			ordinary.add(timed(func() {
				check(c.Reset(ctx))
				check(c.Client().Create(ctx, &v2.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "door"}, Spec: v2.WidgetSpec{Color: "red", Replicas: 2}}))
				check(operator.Settle(ctx, c))
			}))
		}
		check(op.Stop(ctx))
		check(c.Reset(ctx))
		var report *explore.Report
		whole := timed(func() {
			report = must(audit.Run(ctx, c, audit.Config{Operator: widgets, Samples: []string{"../../examples/config/samples"}}))
		})
		if len(report.Findings) > 0 {
			b.Fatal(report.Findings)
		}
		cases.add(whole / float64(report.Trials))
	}
	atMost(b, "an audit for each of its cases, against a test that resets, creates and settles", "s", ordinary.median(), cases.median(), 3)
}
