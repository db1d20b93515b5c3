package integration

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func TestDiagnostics(t *testing.T) {
	g, artifacts := NewWithT(t), t.TempDir()
	t.Setenv("STEADYENV_ARTIFACTS", artifacts)
	t.Setenv("STEADYENV_AUDIT", "1")
	t.Setenv("STEADYENV_APISERVER_LOG_LEVEL", "2")
	c := start(t, widgetConfig())
	body := func(test *fakeT) {
		namespace := framework.Namespace(test, c)
		startOperator(test, c, operator.Config{Name: "mine", Setup: idle(&corev1.Secret{}), PartialWebhooks: true})
		secret := &corev1.Secret{ObjectMeta: named(namespace, "login"), StringData: map[string]string{"password": "hunter2"}}
		secret.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: `{"password":"hunter2"}`}
		framework.Create(test, c, secret, &corev1.Event{
			ObjectMeta: named(namespace, "a"), Type: "Warning", Reason: "Overheated", InvolvedObject: corev1.ObjectReference{Namespace: namespace},
		})
		g.Expect(c.Client().Create(t.Context(), &v2.Widget{ObjectMeta: named(namespace, "a")})).NotTo(Succeed())
	}

	passing := newFakeT(t, "passing")
	body(passing)
	g.Expect(passing.end()).To(BeEmpty())
	g.Expect(os.ReadDir(artifacts)).To(BeEmpty())

	failing := newFakeT(t, "../failing: ü")
	body(failing)
	failing.Errorf("on purpose")
	g.Expect(failing.end()).To(HaveLen(1))
	dirs := must(filepath.Glob(artifacts + "/*"))
	g.Expect(dirs).To(HaveLen(1))
	g.Expect(failing.log.text()).To(containAll(dirs[0], `failed calling webhook "mwidget.steadyenv.io"`, "Overheated", "no running operator serves /convert"))
	g.Expect(filepath.Glob(dirs[0] + "/cluster/*")).To(ContainElements(
		HaveSuffix("/etcd.log"), HaveSuffix("/kube-apiserver.log"), HaveSuffix("/audit.log"), ContainSubstring("/mine-")))
	g.Expect(string(must(os.ReadFile(dirs[0] + "/cluster/kube-apiserver.log")))).To(ContainSubstring(`--v="2"`))
	g.Expect(string(must(os.ReadFile(dirs[0] + "/cluster/objects.yaml")))).To(And(containAll("name: login", "password: (secret "), Not(ContainSubstring("cluster-admin"))))
	for _, file := range append(must(filepath.Glob(dirs[0]+"/cluster/*")), dirs[0]+"/timeline.html", dirs[0]+"/history.jsonl") {
		g.Expect(string(must(os.ReadFile(file)))).NotTo(Or(ContainSubstring("hunter2"), ContainSubstring(base64.StdEncoding.EncodeToString([]byte("hunter2")))))
	}
}

// Without -v, go test keeps a test's output until it ends.
func init() {
	roles["held"] = func() {
		os.Args = os.Args[:1]
		asTest(failOnCluster)
	}
}

func TestHoldPrintsAWorkingCommand(t *testing.T) {
	takeTurn(t)
	g, held := NewWithT(t), play(t, "held", "STEADYENV_HOLD=1")
	printed := regexp.MustCompile(`\S*kubectl --kubeconfig (\S+) .*`)
	g.Eventually(held.text).Should(MatchRegexp(printed.String()))
	g.Expect(held.text()).To(MatchRegexp(`(?s)failing on purpose.*steadyenv diagnostics.*kubectl`), "the failure comes before the wait")
	match := printed.FindStringSubmatch(held.text())
	g.Expect(must(os.Stat(match[1])).Mode().Perm()).To(BeEquivalentTo(0o600))
	cmd := command(t, "sh", "-c", match[0])
	cmd.Env = append(os.Environ(), "HOME="+t.TempDir())
	g.Expect(cmd.CombinedOutput()).To(ContainSubstring("kube-system"))
	g.Expect(held.Process.Signal(os.Interrupt)).To(Succeed())
	g.Expect(held.Wait()).To(MatchError("exit status 1"))
	g.Expect(match[1]).NotTo(BeAnExistingFile())
}
