package plain_test

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/envtest/komega"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/examples/api"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/examples/internal/controller"
	"github.com/steadyenv/steadyenv/examples/internal/webhook"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func config() cluster.Config {
	return cluster.Config{Env: &envtest.Environment{
		Scheme:                api.Scheme(),
		CRDDirectoryPaths:     []string{"../../config/crd/bases"},
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"../../config/webhook"}},
	}}
}

func setup(ctx context.Context, mgr ctrl.Manager) error {
	return errors.Join(controller.Setup(ctx, mgr), webhook.Setup(ctx, mgr))
}

func expectPainting(t *testing.T, c *cluster.Cluster) {
	widget := &v2.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: framework.Namespace(t, c), Name: "door"}}
	framework.Create(t, c, widget)
	framework.Settle(t, c)
	NewWithT(t).Expect(komega.New(c.Client()).Object(widget)()).To(HaveField("Status.Painted", "grey"))
}

func TestWithShippedPermissions(t *testing.T) {
	c := framework.Start(t, config())
	restricted := framework.Bind(t, c, operator.RBAC{Paths: []string{"../../config/rbac"}})
	framework.StartOperator(t, c, operator.Config{Setup: setup, RESTConfig: restricted})
	expectPainting(t, c)
}

func TestSurvivesALostReply(t *testing.T) {
	c := framework.Start(t, config())
	proxy := framework.Proxy(t, c.RESTConfig())
	framework.StartOperator(t, c, operator.Config{Setup: setup, RESTConfig: proxy.RESTConfig()})
	framework.Inject(t, proxy, fault.DropReply{Match: fault.Match{Verb: "create", Resource: "configmaps"}, Times: 1})
	expectPainting(t, c)
}

func TestAsABinary(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "operator")
	if out, err := exec.Command("go", "build", "-o", binary, "../../cmd").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	c := framework.Start(t, config())
	framework.ExecOperator(t, c, operator.Command{Path: binary, Args: []string{
		"--health-probe-bind-address=$(STEADYENV_PROBE_ADDRESS)",
		"--webhook-host=$(STEADYENV_WEBHOOK_HOST)",
		"--webhook-port=$(STEADYENV_WEBHOOK_PORT)",
		"--webhook-cert-path=$(STEADYENV_WEBHOOK_CERT_DIR)",
	}})
	expectPainting(t, c)
}
