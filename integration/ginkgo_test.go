package integration

import (
	"context"
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/reporters"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/ginkgoenv"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

// runChildSuite is the suite that the tests below run under ginkgo -p.
func runChildSuite(t *testing.T) {
	RegisterFailHandler(ginkgo.Fail)
	ginkgoenv.Guard()
	switch os.Getenv("SUITE") {
	case "nodes":
		describeNodes()
	case "story":
		describeStory()
	case "crash":
		ginkgo.It("crashes", func() {
			go panicOn("bare", "bare")
			select {}
		})
	default:
		describePanics()
	}
	ginkgo.RunSpecs(t, "child")
}

func describePanics() {
	var c *cluster.Cluster
	var op *operator.Operator
	ginkgo.BeforeSuite(func() {
		c = framework.Start(ginkgo.GinkgoT(), widgetConfig())
		op = framework.StartOperator(ginkgo.GinkgoT(), c, panicky())
		framework.Go(ginkgo.GinkgoT(), func(ctx context.Context) {
			<-ctx.Done()
			panic("after the last spec")
		})
	})
	for _, place := range panicPlaces {
		ginkgo.It(place, func() {
			provoke(c, place)
			Eventually(op.Err).Should(failWith("boom in " + place))
		})
		ginkgo.It("innocent after "+place, func() { framework.Namespace(ginkgo.GinkgoT(), c) })
	}
	ginkgo.It("assertion", func() {
		framework.Go(ginkgo.GinkgoT(), func(context.Context) { Expect("boom in assertion").To(BeEmpty()) }).Wait()
	})
	ginkgo.It("goexit", func() { framework.Go(ginkgo.GinkgoT(), func(context.Context) { runtime.Goexit() }) })
	ginkgo.Describe("innocent", func() {
		ginkgo.BeforeEach(func() { framework.Create(ginkgo.GinkgoT(), c, finalized("default", "older")) })
		ginkgo.It("has a fixture older than its operator", func() {
			framework.StartOperator(ginkgo.GinkgoT(), c, operator.Config{Setup: finalizing})
		})
	})
}

func describeStory() {
	var c *cluster.Cluster
	ginkgo.BeforeSuite(func() {
		logf.SetLogger(ginkgo.GinkgoLogr)
		c = framework.Start(ginkgo.GinkgoT(), cluster.Config{})
		framework.StartOperator(ginkgo.GinkgoT(), c, operator.Config{Setup: shopkeeper("forgotten requeue")})
		framework.Always(ginkgo.GinkgoT(), c, atMostOneSecret)
	})
	ginkgo.BeforeEach(func() { framework.Reset(ginkgo.GinkgoT(), c) })
	// A container's cleanups run after its last spec has failed, and must not tell that spec's story again.
	ginkgo.Describe("a fixture", ginkgo.Ordered, func() {
		ginkgoenv.Fixture(func() []*cluster.Cluster { return []*cluster.Cluster{c} }, framework.Reset, func() {})
		ginkgo.It("shop", func() { stockShop(ginkgo.GinkgoT(), c, "default") })
	})
	ginkgo.It("innocent", func() { framework.Create(ginkgo.GinkgoT(), c, secret("a")) })
	ginkgo.It("invariant", func() { framework.Create(ginkgo.GinkgoT(), c, secret("a"), secret("b")) })
}

func TestGinkgoTellsEachSpecItsStory(t *testing.T) {
	takeTurn(t)
	g := NewWithT(t)
	output, _ := ginkgoParallel(t, "story")
	g.Expect(output).To(containAll("1 Passed | 2 Failed", "the invariant broke when the test created Secret default/b", "asked for no requeue"))
	g.Expect(strings.Count(output, "steadyenv diagnostics:")).To(Equal(2), output)
	g.Expect(output).To(And(MatchRegexp(`\[FAIL\] .* invariant`), Not(ContainSubstring("Starting workers"))))
	g.Expect(regexp.MustCompile(`(?m)^.*too early to open.*"controller"`).FindAllString(output, -1)).To(HaveLen(1), output)
}

func finalized(namespace, name string) *corev1.ConfigMap {
	obj := &corev1.ConfigMap{ObjectMeta: named(namespace, name)}
	obj.Finalizers = []string{"test.steadyenv.io/keep"}
	return obj
}

// finalizing is an operator that finishes the finalizers of ConfigMaps.
var finalizing = reconciling(&corev1.ConfigMap{}, func(ctx context.Context, cl client.Client, _ string) {
	var list corev1.ConfigMapList
	_ = cl.List(ctx, &list)
	for _, obj := range list.Items {
		if obj.DeletionTimestamp != nil {
			_ = cl.Patch(ctx, &obj, client.RawPatch("application/merge-patch+json", []byte(`{"metadata":{"finalizers":null}}`)))
		}
	}
})

func ginkgoParallel(t *testing.T, suite string) (output, dir string) {
	dir = t.TempDir()
	// Ginkgo runs a precompiled suite in its directory, and the suite reads ../examples.
	binary := filepath.Join(dir, "suite", "child.test")
	g := NewWithT(t)
	g.Expect(os.Mkdir(filepath.Dir(binary), 0o700)).To(Succeed())
	g.Expect(os.Symlink(must(os.Executable()), binary)).To(Succeed())
	g.Expect(os.Symlink(must(filepath.Abs("../examples")), filepath.Join(dir, "examples"))).To(Succeed())
	cmd := command(t, "go", "tool", "ginkgo", "--procs=2", "--no-color", "--output-dir="+dir, "--junit-report=junit.xml", "--json-report=report.json", binary)
	cmd.Env = append(os.Environ(), roleVariable+"=ginkgo", "SUITE="+suite, "TMPDIR="+dir, "STEADYENV_ARTIFACTS="+filepath.Join(dir, "artifacts"),
		"KUBEBUILDER_ASSETS="+filepath.Dir(realBinaries().APIServer.Path))
	out, err := cmd.CombinedOutput()
	g.Expect(err).To(HaveOccurred(), string(out))
	g.Expect(testkit.Leftovers(dir)).To(Succeed())
	return string(out), dir
}

func TestGinkgoReportsEachPanicOnItsSpec(t *testing.T) {
	takeTurn(t)
	g := NewWithT(t)
	output, dir := ginkgoParallel(t, "panics")
	g.Expect(filepath.Join(dir, "junit.xml")).To(BeARegularFile(), output)
	var report reporters.JUnitTestSuites
	g.Expect(xml.Unmarshal(must(os.ReadFile(filepath.Join(dir, "junit.xml"))), &report)).To(Succeed())
	failures := map[string]string{}
	for _, c := range report.TestSuites[0].TestCases {
		if c.Failure != nil {
			failures[c.Name] = c.Failure.Description
		}
		g.Expect(c.Error).To(BeNil())
	}
	for _, place := range panicPlaces {
		g.Expect(failures).To(HaveKeyWithValue("[It] "+place, containAll("boom in "+place, "panic_test.go")))
	}
	g.Expect(failures).To(HaveKeyWithValue("[It] assertion", And(containAll("boom in assertion", "ginkgo_test.go"), Not(ContainSubstring("additional failures")))))
	g.Expect(failures).To(HaveKeyWithValue("[It] goexit", containAll("runtime.Goexit", "ginkgo_test.go")))
	g.Expect(failures).To(HaveKeyWithValue(ContainSubstring("DeferCleanup (Suite)"), ContainSubstring("after the last spec")))
	g.Expect(failures).To(HaveLen(len(panicPlaces) + 3))
	g.Expect(string(must(os.ReadFile(filepath.Join(dir, "report.json"))))).To(containAll("boom in conversion", "steadyenv diagnostics"))
	g.Expect(filepath.Glob(dir + "/artifacts/*/cluster/kube-apiserver.log")).To(WithTransform(func(files []string) int { return len(files) }, BeNumerically(">=", len(panicPlaces)+2)))
}

func TestGinkgoShowsTheTraceOfABareGoroutine(t *testing.T) {
	takeTurn(t)
	g := NewWithT(t)
	output, dir := ginkgoParallel(t, "crash")
	g.Expect(output).To(containAll("panic: boom in bare", "panic_test.go"))
	files := must(filepath.Glob(dir + "/artifacts/steadyenv-crash-*.log"))
	g.Expect(files).To(HaveLen(1))
	g.Expect(string(must(os.ReadFile(files[0])))).To(containAll("panic: boom in bare", "panic_test.go"))
}
