package integration

import (
	"context"
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/crdinstall"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

func TestAllowDenied(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	restricted := framework.Bind(t, c, operator.RBAC{Paths: []string{dirWith(t, readerRBAC)}})
	op := startOperator(t, c, operator.Config{RESTConfig: restricted, AllowDenied: true, Setup: echo(nil)})
	framework.ExpectReconcileError(t, op, "forbidden")
	g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
	framework.Settle(t, c)
	g.Expect(op.Writes()).To(ContainElement(HaveField("Code", http.StatusForbidden)))
	g.Expect(op.Err()).To(Succeed())
}

func TestWebhookPathsAndReadyPath(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	cmd := binary()
	cmd.WebhookPaths, cmd.ReadyPath, cmd.Timeout = []string{"/mutate-examples-steadyenv-io-v2-widget"}, "/readyz/absent", 10*time.Second
	g.Expect(second(operator.Exec(ctx, c, cmd))).To(failWith("/readyz/absent"))

	cmd.ReadyPath, cmd.Timeout = "readyz/ping", 0
	framework.ExecOperator(t, c, cmd)
	g.Expect(c.Client().Create(ctx, &v2.Widget{ObjectMeta: named("default", "a")})).To(failWith("no running operator serves /validate-"))
}

func TestPauseComesBetweenCRDs(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	first, next := testkit.CRD(group, "Early"), testkit.CRD(group, "Late")
	pause := crdinstall.Options{Pause: time.Hour}
	g.Expect(crdinstall.Install(ctx, c.RESTConfig(), fromFile(first), pause)).To(Succeed())
	g.Expect(crdinstall.Install(briefly(t), c.RESTConfig(), fromFile(first, next), pause)).To(And(MatchError(context.DeadlineExceeded), failWith(next.Name)))
	g.Expect(second(storedCRD(c, next.Name))).To(beNotFound())
}

func TestAwaitDefinesNoFlag(t *testing.T) {
	takeTurn(t)
	deps := must(command(t, "go", "list", "-deps", "../await", "../fault", "../crdinstall").Output())
	NewWithT(t).Expect(string(deps)).To(And(ContainSubstring("client-go/rest"), Not(ContainSubstring("controller-runtime/pkg/client/config"))))
	deps = must(command(t, "go", "list", "-deps", "../framework").Output())
	NewWithT(t).Expect(string(deps)).NotTo(ContainSubstring("github.com/onsi/"))
}
