package integration

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/examples/api"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

func withAPIServer(path string) *envtest.Environment {
	return &envtest.Environment{ControlPlane: envtest.ControlPlane{APIServer: &envtest.APIServer{Path: path}}}
}

func TestEnvKeepsItsMeaning(t *testing.T) {
	takeTurn(t)
	g, cfg := NewWithT(t), widgetConfig()
	env, output := cfg.Env, gbytes.NewBuffer()
	env.CRDDirectoryPaths = append(env.CRDDirectoryPaths, "no/such/path")
	env.CRDs = []*crd{testkit.CRD(group, "Inline")}
	env.ControlPlane.GetAPIServer().Err = output
	env.ControlPlane.GetAPIServer().Configure().Set("service-cluster-ip-range", "10.7.0.0/24")
	ctx, log := logged(t.Context())
	c := must(cluster.Start(ctx, cfg))
	defer func() { g.Expect(c.Stop(ctx)).To(Succeed()) }()

	g.Expect(log.text()).To(containAll("warning: CRD path no/such/path", "ready"))
	g.Expect(env.CRDs).To(HaveLen(2))
	g.Expect(env.Config.Host).To(HavePrefix("https://127.0.0.1:"))
	g.Expect(string(output.Contents())).NotTo(BeEmpty())
	g.Expect(filepath.Glob(c.LogDir() + "/*")).To(ConsistOf(HaveSuffix("/etcd.log"), HaveSuffix("/kube-apiserver.log")))
	var service corev1.Service
	g.Expect(clientFor(t, must(clientcmd.RESTConfigFromKubeConfig(env.KubeConfig))).Get(ctx, key("default", "kubernetes"), &service)).To(Succeed())
	g.Expect(service.Spec.ClusterIP).To(Equal("10.7.0.1"))

	hooks := env.WebhookInstallOptions
	address := fmt.Sprintf("%s:%d", hooks.LocalServingHost, hooks.LocalServingPort)
	g.Expect(*env.CRDs[1].Spec.Conversion.Webhook.ClientConfig.URL).To(Equal("https://" + address + "/convert"))
	g.Expect(filepath.Join(hooks.LocalServingCertDir, "tls.key")).To(BeARegularFile())
	g.Expect(c.Client().Create(ctx, &v2.Widget{ObjectMeta: named("default", "a")})).To(failWith("mwidget.steadyenv.io", address))
	g.Expect(must(net.Listen("tcp", address)).Close()).To(Succeed(), "a suite's own manager can bind the address")

	user := must(env.AddUser(envtest.User{Name: "alice"}, nil))
	g.Expect(get(clientFor(t, user.Config()), configMap("a"))()).To(failWith(`User "alice" cannot`))
	g.Expect(second(cluster.Start(ctx, cfg))).To(failWith("one Env makes one cluster"))
}

// Our defaults restate envtest's, so compare them with the version in go.mod.
func TestFlagsAreEnvtests(t *testing.T) {
	takeTurn(t)
	g := NewWithT(t)
	flags := func(start func(*envtest.Environment)) (names []string) {
		record := filepath.Join(t.TempDir(), "args")
		env := withAPIServer(script(t, `[ "$1" = --help ] || printf '%s\n' "$@" >'`+record+`'`))
		env.ControlPlane.Etcd = &envtest.Etcd{Path: realBinaries().Etcd.Path}
		start(env)
		for _, arg := range strings.Fields(string(must(os.ReadFile(record)))) {
			if name, value, _ := strings.Cut(arg, "="); strings.Contains(value, "127.0.0.1:") || filepath.IsAbs(value) || name == "--etcd-servers" || name == "--secure-port" {
				arg = name
			}
			names = append(names, arg)
		}
		return names
	}
	stock := flags(func(env *envtest.Environment) {
		server := env.ControlPlane.APIServer
		server.EtcdURL, server.CertDir = &url.URL{Scheme: "http", Host: "127.0.0.1:1"}, t.TempDir()
		g.Expect(server.Start()).NotTo(Succeed())
	})
	ours := flags(func(env *envtest.Environment) {
		g.Expect(second(cluster.Start(t.Context(), cluster.Config{Env: env}))).To(HaveOccurred())
	})
	g.Expect(ours).To(ConsistOf(append(stock, "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none")))
}

func TestConversionLeftOffIsAWarning(t *testing.T) {
	g, ctx, c := borrow(t, managedPool)
	ctx, log := logged(ctx)
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(testkit.CRD(group, "Alike", "v1", "v2")))).To(Succeed())
	g.Expect(log.text()).NotTo(ContainSubstring("warning"))
	g.Expect(c.InstallCRDs(ctx, crdinstall.Paths("../examples/config/crd/bases"))).To(Succeed())
	g.Expect(log.text()).To(containAll("warning", "widgets.examples.steadyenv.io", "conversion is left off"))
}

func TestBadInputStartsNoServer(t *testing.T) {
	takeTurn(t)
	g, dir := NewWithT(t), t.TempDir()
	ctx, log := logged(t.Context())
	broken := writeFile(dir, "broken.yaml", "a: [")
	for want, cfg := range map[string]cluster.Config{
		broken:                          {CRDs: []crdinstall.Source{crdinstall.Paths(dir)}},
		"no/such":                       {Env: &envtest.Environment{CRDDirectoryPaths: []string{"no/such"}, ErrorIfCRDPathMissing: true}},
		"webhook path no/such":          {Env: &envtest.Environment{WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"no/such"}}}},
		"garbage-collector-controller":  {Controllers: []string{"garbage"}},
		"steadyenv@latest install 1.99": {KubernetesVersion: "1.99"},
		"Kubernetes 1.30 or later":      {KubernetesVersion: "1.2"},
	} {
		cfg.Name = "bad"
		g.Expect(second(cluster.StartAll(ctx, cluster.Config{Name: "good"}, cfg))).To(failWith(`cluster "bad"`, want))
	}
	g.Expect(log.text()).NotTo(ContainSubstring("starting"))
}

func TestDeadServerFailsTheStartAndStopsTheOthers(t *testing.T) {
	takeTurn(t)
	g, good, bad := NewWithT(t), &envtest.Environment{}, &envtest.Environment{}
	bad.ControlPlane.GetAPIServer().Configure().Set("no-such-flag", "1")
	_, err := cluster.StartAll(t.Context(), cluster.Config{Name: "good", Env: good}, cluster.Config{Name: "bad", Env: bad})
	g.Expect(err).To(failWith(`cluster "bad"`, "starting kube-apiserver", "exit status 1", "unknown flag: --no-such-flag"))
	expectNothingLeft(g, good)
	expectNothingLeft(g, bad)
}

func expectNothingLeft(g *WithT, env *envtest.Environment) {
	if certs := env.WebhookInstallOptions.LocalServingCertDir; certs != "" {
		g.Expect(filepath.Dir(certs)).NotTo(BeADirectory())
		g.Expect(testkit.Processes(filepath.Dir(certs) + "/")).To(BeEmpty())
	}
}

func TestHungServerTimesOut(t *testing.T) {
	takeTurn(t)
	env := &envtest.Environment{ControlPlaneStartTimeout: 2 * time.Second}
	env.ControlPlane.Etcd = &envtest.Etcd{Path: script(t, "echo still thinking; tail -f /dev/null")}
	g := NewWithT(t)
	g.Expect(second(cluster.Start(t.Context(), cluster.Config{Env: env}))).To(failWith("starting etcd", "not done after 2s", "still thinking"))
	expectNothingLeft(g, env)
}

func TestTakenPortMeansFreshPorts(t *testing.T) {
	takeTurn(t)
	g, env := NewWithT(t), &envtest.Environment{}
	retries := 0
	ctx := logr.NewContext(t.Context(), logs.Lines(0, func(line string) {
		// The first port is taken just before the server starts.
		if strings.HasPrefix(line, "starting kube-apiserver") && retries == 0 {
			squatter := must(listenSoon(env.ControlPlane.APIServer.HostPort()))
			t.Cleanup(func() { _ = squatter.Close() })
		}
		retries += strings.Count(line, "fresh ports")
	}))
	c := must(cluster.Start(ctx, cluster.Config{Env: env}))
	g.Expect(retries).To(Equal(1))
	g.Expect(env.Config.Host).To(ContainSubstring(env.ControlPlane.APIServer.HostPort()))
	g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
	g.Expect(c.Stop(ctx)).To(Succeed())
}

// listenSoon waits out a forked child's copy of the socket that tested the port.
func listenSoon(address string) (l net.Listener, err error) {
	NewGomega(func(string, ...int) {}).Eventually(func() error {
		l, err = net.Listen("tcp", address)
		return err
	}).Should(Succeed())
	return l, err
}

func TestCancelAtAnyPoint(t *testing.T) {
	takeTurn(t)
	for i, phase := range []string{"starting etcd", "starting kube-apiserver", "installing CRD 1", "starting the controllers", "installing webhooks"} {
		ctx, cancel := context.WithCancel(t.Context())
		ctx = logr.NewContext(ctx, logs.Lines(0, func(line string) {
			if strings.HasPrefix(line, phase) {
				cancel()
			}
		}))
		cfg := widgetConfig()
		cfg.Controllers = []string{"garbagecollector"}
		cfg.CRDs = []crdinstall.Source{crdinstall.Objects(testkit.CRD(group, fmt.Sprintf("Cancel%c", 'A'+i)))}
		g := NewWithT(t)
		g.Expect(second(cluster.Start(ctx, cfg))).To(MatchError(context.Canceled), phase)
		expectNothingLeft(g, cfg.Env)
		cancel()
	}
}

func TestStopWithWatchesOpen(t *testing.T) {
	takeTurn(t)
	g, env := NewWithT(t), &envtest.Environment{}
	c := start(t, cluster.Config{Env: env})
	w := must(c.Client().Watch(t.Context(), &corev1.ConfigMapList{}))
	defer w.Stop()
	g.Expect(c.Stop(t.Context())).To(Succeed())
	g.Expect(c.Stop(t.Context())).To(Succeed())
	g.Expect(c.Err()).To(Succeed())
	g.Expect(c.Reset(t.Context())).To(failWith("has been stopped"))
	expectNothingLeft(g, env)
}

func TestUsersDataDirKeepsItsData(t *testing.T) {
	takeTurn(t)
	g, dir := NewWithT(t), t.TempDir()
	for _, want := range []OmegaMatcher{Succeed(), failWith("already exists")} {
		c := start(t, cluster.Config{Env: &envtest.Environment{ControlPlane: envtest.ControlPlane{Etcd: &envtest.Etcd{DataDir: dir}}}})
		g.Expect(c.Client().Create(t.Context(), configMap("kept"))).To(want)
		g.Expect(c.Stop(t.Context())).To(Succeed())
	}
}

func TestAttachNeverStopsTheCluster(t *testing.T) {
	g, ctx, real := borrow(t, plainPool)
	cfg := widgetConfig()
	cfg.Env.UseExistingCluster, cfg.Env.Config = ptr.To(true), real.RESTConfig()
	cfg.Env.CRDInstallOptions.CleanUpAfterUse = true
	existing := framework.Start(t, cfg)
	g.Expect(second(storedCRD(real, "widgets.examples.steadyenv.io"))).To(Succeed())
	g.Expect(existing.Stop(ctx)).To(Succeed())
	g.Expect(second(storedCRD(real, "widgets.examples.steadyenv.io"))).To(beNotFound())
	var hooks admissionv1.MutatingWebhookConfigurationList
	g.Expect(real.Client().List(ctx, &hooks)).To(Succeed())
	g.Expect(hooks.Items).To(BeEmpty())

	attached := framework.Attach(t, real.RESTConfig(), cluster.Config{Scheme: api.Scheme(), Env: &envtest.Environment{Scheme: runtime.NewScheme()}})
	g.Expect(attached.Reset(ctx)).To(failWith("attached"))
	g.Expect(attached.Checkpoint(ctx)).To(failWith("attached"))
	g.Expect(attached.DeleteNamespace(ctx, "a", cluster.DeleteOptions{StripFinalizers: []string{"a/b"}})).To(failWith("attached"))
	g.Expect(attached.Stop(ctx)).To(Succeed())
	g.Expect(real.Client().Create(ctx, configMap("alive"))).To(Succeed())
}

func TestManyStarts(t *testing.T) {
	takeTurn(t)
	g, one := NewWithT(t), testkit.CRD(group, "Many")
	for range testkit.Volume(1, 29) {
		cfg := cluster.Config{CRDs: []crdinstall.Source{crdinstall.Objects(one)}}
		for _, c := range must(cluster.StartAll(t.Context(), cfg, cfg, cfg)) {
			tally.clusters.Add(1)
			g.Expect(c.Client().Create(t.Context(), testkit.Object(one, "default", "first"))).To(Succeed())
			g.Expect(c.Stop(t.Context())).To(Succeed())
		}
	}
}

func TestAStartGivesGRPCNothingToWarnAbout(t *testing.T) {
	takeTurn(t)
	for range testkit.Volume(1, 30) {
		visitor := play(t, "visitor", "GRPC_GO_LOG_SEVERITY_LEVEL=warning")
		NewWithT(t).Expect(visitor.Wait()).To(Succeed())
		NewWithT(t).Expect(visitor.text()).To(BeEmpty())
	}
}
