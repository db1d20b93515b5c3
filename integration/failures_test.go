package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

func TestPanicDuringAStartFailsOnlyTheGuiltyTest(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	guilty, innocent := newFakeT(t, "guilty"), newFakeT(t, "innocent")
	framework.Use(innocent, c)
	framework.Create(t, c, configMap("a"))
	// The start waits for this source, and the innocent test ends meanwhile.
	release := make(chan struct{})
	slow := func(_ context.Context, mgr manager.Manager) error {
		return builder.ControllerManagedBy(mgr).Named("slow").WatchesRawSource(source.Func(func(ctx context.Context, _ workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			return poll.Receive(ctx, release)
		})).Complete(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil }))
	}
	var attempts atomic.Int32
	started := make(chan *operator.Operator)
	go func() {
		started <- startOperator(guilty, c, operator.Config{Setup: all(slow,
			controlling(nil, func(context.Context, client.Client, string) (reconcile.Result, error) {
				attempts.Add(1)
				panic("boom at the start")
			}))})
	}()
	g.Eventually(attempts.Load).Should(BeNumerically(">", 1))
	g.Expect(innocent.end()).To(BeEmpty())
	close(release)
	g.Expect((<-started).Err()).To(MatchError(operator.ErrPanic))
	g.Expect(guilty.end()).To(ConsistOf(ContainSubstring("boom at the start")))
}

func shell(line string) operator.Command {
	return operator.Command{Path: "sh", Args: []string{"-c", line + "; echo trapped; tail -f /dev/null & wait"}, NoProbe: true, StableFor: time.Millisecond}
}

func TestBinaryThatCrashesWhileStopping(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	for trap, want := range map[string]OmegaMatcher{
		"echo panic: boom; exit 2": failWith("while it was being stopped", "panic: boom"),
		"exit 66":                  failWith("exit status 66"),
		"exit 1":                   Succeed(), // as many do when their context is cancelled
	} {
		p := must(operator.Exec(ctx, c, shell("trap '"+trap+"' TERM")))
		g.Eventually(p.Logs).Should(ContainElement("trapped"))
		g.Expect(p.Stop(ctx)).To(want, trap)
	}
}

func TestSupervisorThatGivesUpFailsTheTest(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	test, path := newFakeT(t, "vanishes"), script(t, "exec tail -f /dev/null")
	p := framework.ExecOperator(test, c, operator.Command{Path: path, NoProbe: true, StableFor: time.Millisecond, RestartOnExit: true})
	g.Expect(os.Remove(path)).To(Succeed())
	p.Kill()
	g.Eventually(p.Err).Should(HaveOccurred())
	g.Expect(test.end()).To(ConsistOf(ContainSubstring("could not be restarted")))
}

func blockForEver(never <-chan struct{}) { <-never }

func TestManagerThatDoesNotStopCleanly(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	flush := errors.New("the last flush failed")
	for result, want := range map[error]OmegaMatcher{flush: MatchError(flush), http.ErrServerClosed: Succeed(), context.Canceled: Succeed()} {
		op := must(operator.Start(ctx, c, operator.Config{Setup: running(func(ctx context.Context) error {
			<-ctx.Done()
			return result
		})}))
		g.Expect(op.Stop(ctx)).To(want)
	}

	entered, never := make(chan struct{}, 10), make(chan struct{})
	defer close(never)
	framework.Create(t, c, configMap("glue"))
	op := must(operator.Start(ctx, c, operator.Config{
		Options: func(o *manager.Options) { o.GracefulShutdownTimeout = ptr.To(time.Second) },
		Setup: controlling(nil, func(context.Context, client.Client, string) (reconcile.Result, error) {
			entered <- struct{}{}
			blockForEver(never)
			return reconcile.Result{}, nil
		}),
	}))
	<-entered
	g.Expect(op.Stop(ctx)).To(failWith("has not ended", "controller maps", "default/glue", "blockForEver", "failures_test.go"))

	g.Expect(second(operator.Start(ctx, c, operator.Config{Timeout: time.Second, Setup: func(context.Context, manager.Manager) error {
		blockForEver(never)
		return nil
	}}))).To(And(failWith("its Setup has not returned", "blockForEver"), Not(failWith("has not ended"))))
}

func TestLeaderInsideAReconcilerDoesNotStallARestart(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	var op atomic.Pointer[operator.Operator]
	entered := make(chan struct{}, 10)
	op.Store(startOperator(t, c, operator.Config{Setup: reconciling(&corev1.Secret{}, func(ctx context.Context, _ client.Client, _ string) {
		entered <- struct{}{}
		<-ctx.Done()
		op.Load().Leader()
	})}))
	g.Expect(c.Client().Create(ctx, secret("a"))).To(Succeed())
	<-entered
	g.Expect(op.Load().Restart(ctx)).To(Succeed())
}

func TestPoolReportsADeadServerAndASecondTake(t *testing.T) {
	takeTurn(t)
	g, ctx, pool := NewWithT(t), t.Context(), cluster.NewPool(1, nil)
	c := must(pool.Take(ctx))
	kill(g, c, "kube-apiserver")
	g.Eventually(func() error { return c.Reset(briefly(t)) }).Should(failWith("kube-apiserver exited"))
	g.Expect(pool.Release(ctx, c)).To(failWith("kube-apiserver exited"))

	test := newFakeT(t, "twice")
	framework.Take(test, pool)
	g.Expect(test.run(func() { framework.Take(test, pool) }).end()).To(ConsistOf(ContainSubstring("wait for itself")))
	g.Expect(pool.Stop(ctx)).To(Succeed())
	g.Expect(second(pool.Take(ctx))).To(MatchError(cluster.ErrStopped))
}

func TestDeadControllerManagerDoesNotCountAsRunning(t *testing.T) {
	takeTurn(t)
	g, test := NewWithT(t), newFakeT(t, "dead")
	labelled := testkit.CRD("dead.test.steadyenv.io", "Label")
	c := start(test, cluster.Config{CRDs: []crdinstall.Source{crdinstall.Objects(labelled)}, Controllers: []string{cluster.CommonControllers}})
	kill(g, c, "kube-controller-manager")
	g.Eventually(c.Err).Should(HaveOccurred())
	stored := must(storedCRD(c, labelled.Name))
	for round := range 10 {
		// An event that changes nothing for the controllers does not bring them back.
		label := fmt.Appendf(nil, `{"metadata":{"labels":{"round":"%d"}}}`, round)
		g.Expect(c.Client().Patch(t.Context(), stored, client.RawPatch(types.MergePatchType, label))).To(Succeed())
		other := newFakeT(t, "namespace")
		g.Expect(other.run(func() { framework.Namespace(other, c) }).end()).To(ConsistOf(ContainSubstring("kube-controller-manager exited")))
	}
	g.Expect(c.InstallCRDs(t.Context())).To(Succeed())
	framework.Namespace(test, c) // it runs again
	g.Expect(test.end()).To(ConsistOf(ContainSubstring("kube-controller-manager exited")))
}

func TestFailedStartKeepsItsLogsAndNamesAFullDisk(t *testing.T) {
	takeTurn(t)
	g, env := NewWithT(t), &envtest.Environment{}
	// A limit on the size of files takes the same way as a full disk.
	env.ControlPlane.Etcd = &envtest.Etcd{Path: script(t, `ulimit -f 4096; exec '`+realBinaries().Etcd.Path+`' "$@"`)}
	err := second(cluster.Start(t.Context(), cluster.Config{Env: env}))
	g.Expect(err).To(failWith("cannot write its files (file too large)", "logs are in"))
	dir := regexp.MustCompile(`logs are in (.*)`).FindStringSubmatch(err.Error())[1]
	g.Expect(os.ReadFile(filepath.Join(dir, "etcd.log"))).To(ContainSubstring("file too large"))
}

// diagnostics returns what a test that fails now would be told.
func diagnostics(t *testing.T, c *cluster.Cluster, body func()) (text, dir string) {
	test := newFakeT(t, "failing")
	framework.Use(test, c)
	body()
	test.Errorf("on purpose")
	test.end()
	return test.log.text(), test.artifacts
}

func TestDiagnosticsNameAFrozenServer(t *testing.T) {
	takeTurn(t)
	g, c := NewWithT(t), start(t, cluster.Config{})
	for _, binary := range []string{"kube-apiserver", "etcd"} {
		text, _ := diagnostics(t, c, func() {
			server := func() testkit.Process { return onlyProcess(g, c, binary) }
			g.Expect(server().Frozen).To(BeFalse())
			g.Expect(command(t, "sh", "-c", `kill -STOP "$0"`, strconv.Itoa(server().PID)).Run()).To(Succeed())
			// The other threads go on answering until one of them has taken the signal.
			g.Eventually(server).Should(HaveField("Frozen", true))
		})
		g.Expect(text).To(ContainSubstring(binary + " is running, but does not answer"))
	}
}

func TestDiagnosticsPutARefusedWriteBeforeAFailedConversion(t *testing.T) {
	takeTurn(t)
	// A borrowed cluster's watch cache may be pausing after an earlier test's failed conversion, and would then never see this Widget.
	g, ctx, c := NewWithT(t), t.Context(), start(t, widgetConfig())
	op := startOperator(t, c, operator.Config{Setup: widgetWebhooks(func(*v2.Widget) {})})
	g.Expect(c.Client().Create(ctx, &v2.Widget{ObjectMeta: named("default", "left")})).To(Succeed())
	g.Expect(op.Stop(ctx)).To(Succeed())
	text, _ := diagnostics(t, c, func() {
		log := filepath.Join(c.LogDir(), "kube-apiserver.log")
		before := len(must(os.ReadFile(log)))
		g.Expect(c.Reset(ctx)).To(Succeed())
		// The watch cache tries to convert the deleted Widget.
		g.Eventually(func() string { return string(must(os.ReadFile(log))[before:]) }).Should(ContainSubstring("conversion webhook for"))
		g.Expect(c.Client().Create(ctx, &v2.Widget{ObjectMeta: named("default", "a")})).NotTo(Succeed())
	})
	g.Expect(text).To(MatchRegexp(`^.*\n.*refused to create Widget.*\n.*failed calling webhook(?s:.*)conversion webhook for`))
}

func TestDiagnosticsSayEachThingOnceAndWhatIsCut(t *testing.T) {
	takeTurn(t)
	// A borrowed cluster may still be failing to convert an earlier test's Widget, which adds lines.
	g, ctx, c := NewWithT(t), t.Context(), start(t, widgetConfig())
	for i := range 8 {
		framework.Create(t, c, validatingHooks(fmt.Sprint("idle-", i), at(c, fmt.Sprint("/idle-", i)), "pods"))
	}
	text, dir := diagnostics(t, c, func() {
		g.Expect(catch.Each(ctx, 8, make([]int, 2001), func(context.Context, int) error { return createKind(c, "configmaps") })).To(Succeed())
		g.Expect(c.Client().Create(ctx, configMap("the-culprit"))).To(Succeed())
		for range 3 {
			g.Expect(c.Client().Create(ctx, &v2.Widget{ObjectMeta: named("default", "a")})).NotTo(Succeed())
		}
	})
	lines := strings.Split(text, "\n")
	g.Expect(lines[1:3]).To(HaveExactElements(ContainSubstring("refused to create Widget"), ContainSubstring(`failed calling webhook "mwidget.steadyenv.io"`)))
	g.Expect(strings.Count(text, "failed calling webhook")).To(Equal(1), text)
	g.Expect(text).To(And(ContainSubstring("not all could be saved"), Not(ContainSubstring("/idle-7"))))
	g.Expect(os.ReadFile(must(filepath.Glob(dir + "/*/*/objects.yaml"))[0])).To(containAll("the-culprit", "# objects.yaml has only"))
}

func TestStuckTestPrintsDiagnosticsBeforeTheTimeout(t *testing.T) {
	takeTurn(t)
	stuck := play(t, "stuck")
	NewWithT(t).Eventually(stuck.text).Should(containAll("-timeout is about to strike", "steadyenv diagnostics", "Overheated"))
}

// hurried is a test whose -timeout is about to strike.
type hurried struct{ *testing.T }

func (hurried) Deadline() (time.Time, bool) { return time.Now().Add(time.Second), true }

func getStuck(t *testing.T) {
	c := framework.Start(t, cluster.Config{})
	framework.Create(t, c, &corev1.Event{ObjectMeta: named("default", "a"), Type: "Warning", Reason: "Overheated", InvolvedObject: corev1.ObjectReference{Namespace: "default"}})
	framework.Use(hurried{t}, c)
	_, _ = os.Stdin.Read(make([]byte, 1))
}

func TestNilArgumentsFailTheTestNotTheProcess(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	for name, call := range map[string]func(framework.TB){
		"Use":                  func(t framework.TB) { framework.Use(t, nil) },
		"Reset":                func(t framework.TB) { framework.Reset(t, nil) },
		"Take":                 func(t framework.TB) { framework.Take(t, nil) },
		"Create":               func(t framework.TB) { framework.Create(t, nil, configMap("a")) },
		"Create's object":      func(t framework.TB) { framework.Create(t, c, (*corev1.Secret)(nil)) },
		"Namespace":            func(t framework.TB) { framework.Namespace(t, nil) },
		"Bind":                 func(t framework.TB) { framework.Bind(t, nil, operator.RBAC{}) },
		"Proxy":                func(t framework.TB) { framework.Proxy(t, nil) },
		"Inject":               func(t framework.TB) { framework.Inject(t, nil, fault.Partition{}) },
		"ExpectPanic":          func(t framework.TB) { framework.ExpectPanic(t, nil, "a") },
		"ExpectReconcileError": func(t framework.TB) { framework.ExpectReconcileError(t, nil, "a") },
		"StartOperator":        func(t framework.TB) { framework.StartOperator(t, nil, operator.Config{Setup: all()}) },
		"Go":                   func(t framework.TB) { framework.Go(t, nil) },
		"Settle":               func(t framework.TB) { framework.Settle(t, nil) },
		"Checkpoint":           func(t framework.TB) { framework.Checkpoint(t, nil) },
	} {
		test := newFakeT(t, "nil")
		g.Expect(test.run(func() { call(test) }).end()).To(ConsistOf(ContainSubstring("nil")), name)
	}
}
