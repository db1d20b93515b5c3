package integration

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/steadyenv/steadyenv/examples/api"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/host/ports"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

// runOperatorBinary serves the widget webhooks and reconciles ConfigMaps. While
// the file FLAKY exists, it removes that and exits after its first ready answer.
func runOperatorBinary() {
	fmt.Println("arguments:", os.Args[1:])
	if _, err := os.Stat(os.Getenv("FLAKY")); err == nil {
		_ = http.ListenAndServe(os.Getenv("STEADYENV_PROBE_ADDRESS"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "0")
			w.(http.Flusher).Flush()
			fmt.Println("dial tcp: network is unreachable", os.Remove(os.Getenv("FLAKY")))
			os.Exit(3)
		}))
	}
	mgr := must(manager.New(config.GetConfigOrDie(), manager.Options{
		Scheme: api.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"}, HealthProbeBindAddress: os.Getenv("STEADYENV_PROBE_ADDRESS"),
		WebhookServer: webhook.NewServer(webhook.Options{
			Host: os.Getenv("STEADYENV_WEBHOOK_HOST"), Port: must(strconv.Atoi(os.Getenv("STEADYENV_WEBHOOK_PORT"))), CertDir: os.Getenv("STEADYENV_WEBHOOK_CERT_DIR"),
		}),
	}))
	ctx := context.Background()
	panic(all(widgetWebhooks(nil), reconciling(&corev1.ConfigMap{}, func(ctx context.Context, cl client.Client, name string) {
		if name == "exit" {
			fmt.Println("last words")
			os.Exit(7)
		}
		if name == "work" {
			_ = cl.Create(ctx, &corev1.Secret{ObjectMeta: named("default", "done")})
		}
	}), func(context.Context, manager.Manager) error {
		_ = mgr.AddReadyzCheck("ping", healthz.Ping)
		return mgr.Start(ctx)
	})(ctx, mgr))
}

func binary(env ...string) operator.Command {
	return operator.Command{Path: must(os.Executable()), Env: append(env, roleVariable+"=operator"), StableFor: 200 * time.Millisecond}
}

func TestReadyThenExitFoolsOnlyAPlainWait(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	flaky := func() string { return "FLAKY=" + writeFile(t.TempDir(), "flaky", "") }

	var reserved ports.Set
	defer reserved.Release()
	address := ports.Address(must(reserved.Reserve()))
	plain := play(t, "operator", flaky(), "STEADYENV_PROBE_ADDRESS="+address)
	g.Eventually(func() error {
		resp, err := http.Get("http://" + address + "/readyz")
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}).Should(Succeed(), "the plain wait calls it available")
	g.Expect(plain.Wait()).To(MatchError("exit status 3"))

	g.Expect(second(operator.Exec(ctx, c, binary(flaky())))).To(failWith("exit status 3", "network is unreachable"))

	restarting := binary(flaky())
	restarting.RestartOnExit = true
	g.Expect(framework.ExecOperator(t, c, restarting).Restarts()).To(Equal(1))
}

func TestKillMidReconcile(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	proxy := framework.Proxy(t, c.RESTConfig())
	cmd := binary()
	cmd.RESTConfig, cmd.RestartOnExit, cmd.Args = proxy.RESTConfig(), true, []string{"$(STEADYENV_WEBHOOK_HOST); $(echo text)"}
	p := framework.ExecOperator(t, c, cmd)
	expectWidgetWebhooks(t, c)
	g.Expect(p.Logs()).To(ContainElement("arguments: [127.0.0.1; $(echo text)]"))

	slow := framework.Inject(t, proxy, fault.Latency{Match: fault.Match{Verb: "create", Resource: "secrets"}, Delay: time.Hour})
	framework.Create(t, c, configMap("work"))
	g.Expect(slow.WaitHit(ctx)).To(Succeed())
	before := p.PID()
	p.Kill()
	g.Expect(p.WaitReady(ctx)).To(Succeed())
	g.Expect(p.PID()).NotTo(Equal(before))
	g.Expect(p.Restarts()).To(Equal(1))
	expectWidgetWebhooks(t, c)
	g.Expect(slow.Remove(ctx)).To(Succeed())
	g.Eventually(get(c.Client(), &corev1.Secret{ObjectMeta: named("default", "done")})).Should(Succeed())
}

func TestExitFailsTheTest(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	test := newFakeT(t, "exits")
	p := framework.ExecOperator(test, c, binary())
	p.Kill()
	g.Expect(p.WaitReady(ctx)).To(failWith("killed"))
	g.Expect(p.Restart(ctx)).To(Succeed())
	g.Expect(p.Err()).To(Succeed())
	framework.Create(test, c, configMap("exit"))
	g.Eventually(p.Err).Should(HaveOccurred())
	g.Expect(test.end()).To(ConsistOf(containAll("exit status 7", "last words")))

	framework.Create(t, c, validatingHooks("extra", at(c, "/extra"), "secrets"))
	g.Expect(second(operator.Exec(ctx, c, binary()))).To(failWith("extra."+group, "does not serve /extra"))
	deployed := binary()
	deployed.WebhooksAsDeployed = true
	framework.ExecOperator(t, c, deployed)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "unadmitted"}}
	g.Expect(c.Client().Create(ctx, secret)).To(failWith("extra."+group, "could not find"))
}

func TestABinaryAsDeployedStartsWithoutTheWebhooksThatItCanDoWithout(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	ignored := validatingHooks("extra", at(c, "/extra"), "secrets")
	ignored.Webhooks[0].FailurePolicy = ptr.To(admissionv1.Ignore)
	framework.Create(t, c, ignored)
	deaf := operator.Command{Path: "tail", Args: []string{"-f", os.DevNull}, NoProbe: true, StableFor: time.Millisecond, WebhookPaths: []string{"/convert", "/extra"}}
	deaf.WebhooksAsDeployed, deaf.Timeout = true, time.Minute
	g.Expect(framework.ExecOperator(t, c, deaf).Restart(ctx)).To(Succeed())
}

func TestProcessTakesItsChildrenWithIt(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	test, marker := newFakeT(t, "shell"), writeFile(t.TempDir(), "marker", "")
	framework.ExecOperator(test, c, operator.Command{
		Path: "sh", Args: []string{"-c", `tail -f "$MARKER" & wait`}, Env: []string{"MARKER=" + marker}, NoProbe: true, StableFor: time.Millisecond,
	})
	g.Eventually(func() ([]testkit.Process, error) { return testkit.Processes(marker) }).Should(HaveLen(1))
	g.Expect(test.end()).To(BeEmpty())
	g.Expect(testkit.AwaitNoProcess(filepath.Dir(marker))).To(Succeed())
}

func TestABinaryGetsTheDocumentedVariables(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	p := framework.ExecOperator(t, c, operator.Command{Path: "sh", Args: []string{"-c", "env; exec tail -f /dev/null"}, NoProbe: true, StableFor: time.Millisecond})
	for _, variable := range []string{
		`KUBECONFIG=/.+`, `STEADYENV_PROBE_ADDRESS=127.0.0.1:\d+`, `STEADYENV_PROBE_PORT=\d+`, `STEADYENV_WEBHOOK_HOST=127.0.0.1`,
		`STEADYENV_WEBHOOK_PORT=\d+`, `STEADYENV_WEBHOOK_CERT_DIR=/.+`, `STEADYENV_METRICS_ADDRESS=127.0.0.1:\d+`,
	} {
		g.Eventually(p.Logs).Should(ContainElement(MatchRegexp("^" + variable + "$")))
	}
}
