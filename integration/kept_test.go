package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/keeper"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

// keeping makes t parallel, and returns a context whose clusters are kept in a directory of the test's own.
func keeping(t *testing.T) (_ *WithT, _ context.Context, dir string) {
	takeTurn(t)
	g, dir := NewWithT(t), must(os.MkdirTemp("", "k"))
	ctx := withSettings(t.Context(), func(s *settings.Settings) { s.Keep, s.KeepDir = 10*time.Minute, dir })
	t.Cleanup(func() {
		for _, kept := range keptIn(dir) {
			g.Expect(second(kept.Retire())).To(Succeed())
		}
		g.Expect(errors.Join(testkit.AwaitNoProcess(dir), os.RemoveAll(dir))).To(Succeed())
	})
	return g, ctx, dir
}

func keptIn(dir string) []*keeper.Group {
	registry, err := keeper.Open(settings.Settings{KeepDir: dir})
	if err != nil {
		return nil // the test has made the directory unfit
	}
	return registry.List()
}

// keepVariables are for a child process.
func keepVariables(dir, keep string) []string {
	return []string{"STEADYENV_KEEP_DIR=" + dir, "STEADYENV_KEEP=" + keep}
}

func identityOf(c *cluster.Cluster) types.UID {
	return fresh(c, &corev1.Namespace{ObjectMeta: named("", "kube-system")}).UID
}

// visit starts a cluster, calls use, stops it, and returns its identity.
func visit(ctx context.Context, cfg cluster.Config, use ...func(*cluster.Cluster)) types.UID {
	tally.clusters.Add(1)
	c := must(cluster.Start(ctx, cfg))
	defer func() { must(0, c.Stop(ctx)) }()
	identity := identityOf(c)
	for _, fn := range use {
		fn(c)
	}
	return identity
}

// storedKeys reads etcd through the address in the Env.
func storedKeys(env *envtest.Environment) (keys []store.Key) {
	etcd := must(store.Open(env.ControlPlane.Etcd.URL.String(), "registry"))
	defer etcd.Close()
	for _, record := range must(etcd.Keys(context.Background())) {
		if !record.Key.IsTheServers() && !record.Key.In(store.APIServices) {
			keys = append(keys, record.Key)
		}
	}
	return keys
}

func TestKeptClusterIsAsGoodAsNew(t *testing.T) {
	g, ctx, _ := keeping(t)
	config := func() cluster.Config {
		cfg := widgetConfig()
		cfg.Nodes, cfg.CRDs = 1, []crdinstall.Source{crdinstall.Objects(testkit.CRD(group, "Own"))}
		return cfg
	}
	roles := operator.RBAC{Paths: []string{dirWith(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: all}, rules: [{apiGroups: [""], resources: [configmaps], verbs: [create]}]}`)}, ServiceAccount: key("default", "robot")}
	first, next := config(), config()
	var keysAtFirst []store.Key
	var leaked []client.Client
	identity := visit(ctx, first, func(c *cluster.Cluster) {
		keysAtFirst = storedKeys(first.Env)
		must(operator.Start(ctx, c, operator.Config{Setup: widgetWebhooks(nil)}))
		for i, cfg := range []*rest.Config{c.RESTConfig(), must(operator.Bind(ctx, c, roles))} {
			leaked = append(leaked, clientFor(t, cfg))
			g.Expect(leaked[i].Create(ctx, configMap(fmt.Sprint("earlier-", i)))).To(Succeed())
		}
		g.Expect(errors.Join(c.InstallCRDs(ctx, crdinstall.Objects(testkit.CRD(group, "Extra"))), c.UninstallCRDs(ctx, config().CRDs...))).To(Succeed())
		stuck := &v2.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "left", Name: "stuck", Finalizers: []string{"example.com/never"}}}
		mess := []client.Object{&corev1.Namespace{ObjectMeta: named("", "left")}, stuck, newDeployment("web", 2), validatingHooks("broken", at(c, "/nobody"), "secrets")}
		for _, obj := range append(mess, closedPolicy()...) {
			g.Expect(c.Client().Create(ctx, obj)).To(Succeed())
		}
		g.Expect(errors.Join(c.Client().Delete(ctx, stuck), c.Checkpoint(ctx))).To(Succeed())
		g.Eventually(func() error { return c.Client().Create(ctx, secret("a"), client.DryRunAll) }).ShouldNot(Succeed())
		g.Expect(os.ReadFile(filepath.Join(c.LogDir(), "kube-apiserver.log"))).To(ContainSubstring("Serving securely"))
	})

	c, _ := startLogged(ctx, t, next)
	g.Expect(identityOf(c)).To(Equal(identity))
	g.Expect(storedKeys(next.Env)).To(Equal(keysAtFirst))
	g.Expect(os.ReadFile(filepath.Join(c.LogDir(), "kube-apiserver.log"))).NotTo(ContainSubstring("Serving securely"))
	framework.Bind(t, c, roles)
	for _, old := range leaked {
		g.Expect(old.Create(ctx, configMap("late"))).To(failWith("connection refused"))
	}
	user := must(next.Env.AddUser(envtest.User{Name: "ann"}, nil))
	g.Expect(get(clientFor(t, user.Config()), configMap("a"))()).To(failWith(`User "ann" cannot get`))
	startOperator(t, c, operator.Config{Setup: widgetWebhooks(nil)})
	expectWidgetWebhooks(t, c)
	pod := newPod("a", "")
	for _, obj := range []client.Object{secret("a"), configMap("a"), pod, testkit.Object(testkit.CRD(group, "Own"), "default", "a")} {
		g.Expect(c.Client().Create(ctx, obj)).To(Succeed())
	}
	g.Expect(settled(t, c, pod)).To(haveCondition("Ready", "True"))
	g.Expect(c.Reset(ctx)).To(Succeed())
	g.Expect(get(c.Client(), secret("a"))()).To(beNotFound())
}

func TestKeptClusterForgetsAPolicyThatWasJustDeleted(t *testing.T) {
	g, ctx, _ := keeping(t)
	visit(ctx, cluster.Config{}, func(c *cluster.Cluster) {
		policy := closedPolicy()
		g.Expect(errors.Join(c.Client().Create(ctx, policy[0]), c.Client().Create(ctx, policy[1]))).To(Succeed())
		g.Eventually(func() error { return c.Client().Create(ctx, secret("a"), client.DryRunAll) }).Should(failWith("closed today"))
		g.Expect(errors.Join(c.Client().Delete(ctx, policy[0]), c.Client().Delete(ctx, policy[1]))).To(Succeed())
	})
	visit(ctx, cluster.Config{}, func(c *cluster.Cluster) { g.Expect(c.Client().Create(ctx, secret("a"))).To(Succeed()) })
}

// messAbout makes a mess and resets it until it is killed.
func messAbout() {
	ctx := context.Background()
	c := must(cluster.Start(ctx, widgetConfig()))
	for {
		for _, obj := range []client.Object{&corev1.Namespace{ObjectMeta: named("", "mess")}, configMap("mess"), validatingHooks("mess", at(c, "/nobody"), "secrets")} {
			must(0, c.Client().Create(ctx, obj))
		}
		must(0, c.InstallCRDs(ctx, crdinstall.Objects(testkit.CRD(group, "Mess"))))
		fmt.Println("resetting")
		must(0, c.Reset(ctx))
	}
}

func TestKeptClusterIsCleanAfterEveryHolder(t *testing.T) {
	g, ctx, dir := keeping(t)
	var clean []store.Key
	identities := sets.New[types.UID]()
	for round := range testkit.Volume(5, 1000) {
		if round%10 == 1 {
			holder := play(t, "messy", keepVariables(dir, "10m")...)
			g.Eventually(holder.text).Should(ContainSubstring("resetting"))
			g.Expect(holder.Process.Kill()).To(Succeed())
			g.Expect(holder.Wait()).To(failWith("killed"))
		}
		cfg := widgetConfig()
		identities.Insert(visit(ctx, cfg, func(c *cluster.Cluster) {
			if round == 0 {
				clean = storedKeys(cfg.Env)
			}
			g.Expect(storedKeys(cfg.Env)).To(Equal(clean), "round %d", round)
			g.Expect(c.Client().Create(ctx, secret("a"))).To(Succeed(), "round %d", round)
			if round%10 < 3 {
				must(operator.Start(ctx, c, operator.Config{Setup: widgetWebhooks(nil)}))
				expectWidgetWebhooks(t, c)
			}
		}))
	}
	g.Expect(identities).To(HaveLen(1))
}

func TestKeptClustersAreSharedOnlyWhereTheyFit(t *testing.T) {
	g, ctx, dir := keeping(t)
	steady, edited := testkit.CRD(group, "Steady"), testkit.CRD(group, "Edited")
	with := func(crds ...*crdstate.CRD) cluster.Config {
		return cluster.Config{CRDs: []crdinstall.Source{crdinstall.Objects(crds...)}}
	}
	both := must(cluster.StartAll(ctx, with(steady, edited), with(steady, edited)))
	known := []types.UID{identityOf(both[0]), identityOf(both[1])}
	g.Expect(known[0]).NotTo(Equal(known[1]))
	g.Expect(errors.Join(both[0].Stop(ctx), both[1].Stop(ctx))).To(Succeed())

	changed := testkit.CRD(group, "Edited", "v2")
	updated := visit(ctx, with(steady, changed), func(c *cluster.Cluster) {
		g.Expect(c.Client().Create(ctx, testkit.Object(changed, "default", "a"))).To(Succeed())
		g.Expect(c.Client().Create(ctx, testkit.Object(edited, "default", "b"))).NotTo(Succeed())
	})
	g.Expect(known).To(ContainElement(updated))
	g.Expect(visit(ctx, with(steady, edited))).To(And(BeElementOf(known), Not(Equal(updated))), "the exact one is preferred")

	broken := edited.DeepCopy()
	broken.Spec.Versions[0].Schema = nil
	g.Expect(second(cluster.Start(ctx, with(steady, broken)))).To(failWith("edited"))
	g.Expect(known).To(ContainElement(visit(ctx, with(steady, edited), func(c *cluster.Cluster) {
		g.Expect(c.Client().Create(ctx, testkit.Object(edited, "default", "a"))).To(Succeed())
	})))

	flagged := with(steady, edited)
	flagged.Env = &envtest.Environment{}
	flagged.Env.ControlPlane.GetAPIServer().Configure().Set("runtime-config", "batch/v1=true")
	g.Expect(known).NotTo(ContainElement(visit(ctx, flagged)))
	g.Expect(keptIn(dir)).To(HaveLen(3))

	ctx = withSettings(ctx, func(s *settings.Settings) { s.KeepMax = 1 })
	last := visit(ctx, with(steady, edited))
	g.Expect(keptIn(dir)).To(HaveLen(1))
	g.Expect(visit(ctx, with(steady, edited))).To(Equal(last))
}

func TestWhatCannotBeKeptStartsAsUsual(t *testing.T) {
	g, ctx, dir := keeping(t)
	ctx, log := logged(ctx)
	visit(ctx, cluster.Config{Env: &envtest.Environment{ControlPlane: envtest.ControlPlane{Etcd: &envtest.Etcd{DataDir: t.TempDir()}}}})
	g.Expect(log.text()).To(containAll("will not be kept", "DataDir"))
	g.Expect(os.Chmod(dir, 0o777)).To(Succeed())
	visit(ctx, cluster.Config{})
	g.Expect(log.text()).To(containAll("will not be kept", "not a directory of this user's alone"))
	g.Expect(os.ReadDir(dir)).To(BeEmpty())
}

func TestKeptClusterInDoubtIsReplaced(t *testing.T) {
	g, ctx, dir := keeping(t)
	ctx, log := logged(ctx)
	first := visit(ctx, cluster.Config{})
	g.Expect(must(os.FindProcess(must(testkit.Processes(dir, "/etcd --"))[0].PID)).Kill()).To(Succeed())
	g.Expect(visit(ctx, cluster.Config{}, func(c *cluster.Cluster) {
		g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
		g.Expect(errors.Join(c.StopAPIServer(ctx), c.StartAPIServer(ctx), get(c.Client(), configMap("a"))())).To(Succeed())
	})).NotTo(Equal(first))
	g.Expect(log.text()).To(containAll("replacing kept cluster", "etcd exited"))
	g.Expect(keptIn(dir)).To(BeEmpty(), "a server that was stopped is not kept")

	c := must(cluster.Start(ctx, cluster.Config{}))
	g.Expect(must(os.FindProcess(must(testkit.Processes(dir, "/kube-apiserver --"))[0].PID)).Kill()).To(Succeed())
	g.Eventually(c.Err).Should(failWith("kube-apiserver exited"))
	g.Expect(c.Stop(ctx)).To(Succeed())
	g.Expect(keptIn(dir)).To(BeEmpty())
}

func TestKeptClusterEndsByItself(t *testing.T) {
	g, ctx, dir := keeping(t)
	gone := func() {
		t.Helper()
		g.Expect(testkit.AwaitNoProcess(dir)).To(Succeed())
		g.Expect(filepath.Glob(dir + "/*/*")).To(BeEmpty())
	}
	keepers := func() []testkit.Process {
		return slices.DeleteFunc(must(testkit.Processes(dir, "steadyenv-keeper")), func(p testkit.Process) bool { return !strings.Contains(p.Command, "sh -c") })
	}
	visit(ctx, cluster.Config{})
	g.Expect(must(os.FindProcess(keepers()[0].PID)).Kill()).To(Succeed())
	visit(withSettings(ctx, func(s *settings.Settings) { s.Keep = time.Second }), cluster.Config{})
	gone()

	holder := play(t, "holder", keepVariables(dir, "1s")...)
	g.Eventually(holder.text).Should(ContainSubstring("holding"))
	g.Expect(holder.Process.Kill()).To(Succeed()) // and nobody reaps it yet
	gone()

	visit(ctx, cluster.Config{})
	for _, sig := range []string{"-STOP", "-KILL"} {
		for _, p := range keepers() {
			_ = command(t, "sh", "-c", `kill "$0" "$1"`, sig, strconv.Itoa(p.PID)).Run() // it may have been about to become a sleep
		}
	}
	g.Eventually(keptIn).WithArguments(dir).Should(BeEmpty(), "whoever looks next ends servers that have no keeper")
	gone()
}

func TestKeptClusterHoldsNothingOfTheTests(t *testing.T) {
	g, _, dir := keeping(t)
	read, write, err := os.Pipe()
	g.Expect(err).To(Succeed())
	defer read.Close()
	cmd := command(t, must(os.Executable()))
	cmd.Dir, cmd.Env, cmd.ExtraFiles = t.TempDir(), slices.Concat(os.Environ(), keepVariables(dir, "10m"), []string{roleVariable + "=visitor"}), []*os.File{nil, nil, write}
	cmd.Stdout, cmd.Stderr = write, write
	g.Expect(errors.Join(cmd.Run(), write.Close(), read.SetDeadline(time.Now().Add(time.Minute)))).To(Succeed())
	g.Expect(io.ReadAll(read)).To(BeEmpty(), "the pipe ends, so nobody else has it")

	servers := must(testkit.Processes(dir, " --"))
	g.Expect(servers).To(HaveLen(2))
	g.Expect(servers).NotTo(ContainElement(HaveField("Command", ContainSubstring("listen-client-urls=http"))))
	g.Expect(must(os.Stat(keptIn(dir)[0].Dir)).Mode().Perm()).To(BeEquivalentTo(0o700))
}
