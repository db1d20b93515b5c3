package plain_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/examples/api"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func TestWidgetIsPainted(t *testing.T) {
	c := framework.Start(t, cluster.Config{Env: &envtest.Environment{
		Scheme:                api.Scheme(),
		CRDDirectoryPaths:     []string{"../../config/crd/bases"},
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"../../config/webhook"}},
	}})
	framework.StartOperator(t, c, operator.Config{Setup: setup}) // your SetupWithManager calls

	widget := &v2.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "door"}, Spec: v2.WidgetSpec{Color: "red"}}
	framework.Create(t, c, widget)
	framework.Settle(t, c) // returns when the operator has finished

	err := c.Client().Get(t.Context(), client.ObjectKeyFromObject(widget), widget)
	if err != nil || widget.Status.Painted != "red" {
		t.Errorf("painted %q, error %v", widget.Status.Painted, err)
	}
}
