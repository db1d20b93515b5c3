//go:build unix

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/steadyenv/steadyenv/internal/testkit"
)

// workspace is a directory like examples, in which a shell finds steadyenv and kubectl.
type workspace struct {
	*WithT
	dir string
	run func(args ...string) *gexec.Session
}

func newWorkspace(t *testing.T, env ...string) workspace {
	if testing.Short() {
		t.Skip("needs kube-apiserver and etcd")
	}
	g, dir := NewWithT(t), t.TempDir()
	found, err := testkit.Binaries(context.Background())
	g.Expect(err).To(Succeed())
	self, _ := os.Executable()
	config, _ := filepath.Abs("../../examples/config")
	g.Expect(os.Mkdir(filepath.Join(dir, "bin"), 0o700)).To(Succeed())
	for link, target := range map[string]string{"config": config, "bin/steadyenv": self, "bin/kubectl": filepath.Join(filepath.Dir(found.APIServer.Path), "kubectl")} {
		g.Expect(os.Symlink(target, filepath.Join(dir, link))).To(Succeed())
	}
	_, run := cli(t, append(env, "PATH="+filepath.Join(dir, "bin")+":"+os.Getenv("PATH"))...)
	t.Cleanup(func() { run("down").Wait() }) // what a failure has left
	return workspace{g, dir, run}
}

// sh runs a script in the project, and stops at its first failure.
func (p workspace) sh(script string) *gexec.Session {
	return p.run(asAShell, `cd "$0"; `+script, p.dir).Wait()
}

// succeed is for a script, whose output then shows in the failure.
func (p workspace) succeed(script string) string {
	s := p.sh(script)
	p.ExpectWithOffset(1, s).To(gexec.Exit(0), "%s%s", s.Out.Contents(), s.Err.Contents())
	return string(s.Out.Contents())
}

// page returns the scripts of docs/any-language.md, and builds their operator.
func (p workspace) page() (test, run, up string) {
	text, err := os.ReadFile("../../docs/any-language.md")
	p.Expect(err).To(Succeed())
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), -1)
	p.Expect(blocks).To(HaveLen(3))
	out, err := exec.Command("go", "build", "-o", filepath.Join(p.dir, "bin", "manager"), "../../examples/cmd").CombinedOutput()
	p.Expect(err).To(Succeed(), string(out))
	return blocks[0][1], blocks[1][1], blocks[2][1]
}

func (p workspace) write(name, content string) {
	p.Expect(os.WriteFile(filepath.Join(p.dir, name), []byte(content), 0o600)).To(Succeed())
}

func TestThePageOnAnyLanguage(t *testing.T) {
	p := newWorkspace(t)
	test, run, up := p.page()
	p.write("test.sh", test)
	p.succeed(run)
	p.Expect(p.succeed(up)).To(MatchRegexp(`(?s)export KUBECONFIG=.*1h0m0s after use.*Ended`))
	p.Expect(filepath.Join(p.dir, "kubeconfig.yaml")).NotTo(BeAnExistingFile())

	firstStep, _, _ := strings.Cut(test, "\n#")
	run = strings.Replace(run, "--nodes 1", "", 1)
	t.Run("a failure is told", func(t *testing.T) {
		g := NewWithT(t)
		p.write("test.sh", firstStep+"exit 3")
		s := p.sh(run)
		t.Logf("%s", s.Err.Contents())
		g.Expect(s).To(And(gexec.Exit(3), HaveField("Err", gbytes.Say(`(?s)steadyenv diagnostics:.*the test created Widget default/door.*manager .*ConfigMap`))))
		g.Expect(regexp.MustCompile(`\S+timeline\.html`).FindString(string(s.Err.Contents()))).To(BeARegularFile())
	})
	t.Run("a missing right fails settle and the run", func(t *testing.T) {
		role, err := os.ReadFile(filepath.Join(p.dir, "config", "rbac", "role.yaml"))
		p.Expect(err).To(Succeed())
		p.write("role.yaml", strings.Replace(string(role), "  - create\n", "", 1))
		p.write("test.sh", strings.Replace(firstStep, "steadyenv settle", "steadyenv settle 2>&1 || echo refused", 1))
		s := p.sh(strings.Replace(run, "config/rbac", "role.yaml", 1))
		NewWithT(t).Expect(s).To(And(gexec.Exit(1), gbytes.Say(`(?s)cannot create resource "configmaps".*refused`), HaveField("Err", gbytes.Say("steadyenv diagnostics"))))
	})
}

func TestAnOperatorThatHasExitedFailsSettleUntilAReset(t *testing.T) {
	p := newWorkspace(t)
	p.write("operator.sh", `echo $$ >pid; exec tail -f /dev/null`)
	p.succeed(`steadyenv up -d --operator sh --operator-arg operator.sh --no-probe
		steadyenv settle
		kill -s KILL "$(cat pid)"
		while steadyenv settle 2>first; do :; done
		grep -q exited first
		if steadyenv settle; then exit 1; fi
		steadyenv reset
		steadyenv settle
		if STEADYENV_KEEP_DIR=/no/such/dir steadyenv down; then exit 1; fi
		steadyenv ps | grep "No cluster"`)
}

func TestOtherCredentialsAndServerFlags(t *testing.T) {
	p := newWorkspace(t, "STEADYENV_TIMELINE=1")
	p.write("test.sh", `set -e
		kubectl create serviceaccount robot
		whoami() { kubectl "$@" auth whoami -o jsonpath='{.status.userInfo.username}{"\n"}'; }
		whoami --token "$(kubectl create token robot)"
		whoami --as somebody
		if whoami --token wrong; then exit 1; fi
		kubectl get service kubernetes -o jsonpath='{.spec.clusterIP}{"\n"}'
		kubectl run idle --image idle
		steadyenv settle
		if kubectl exec idle -- true; then exit 1; fi # which upgrades its connection
		kubectl config view --raw >copy
		KUBECONFIG=copy steadyenv reset
		if kubectl get serviceaccount robot; then exit 1; fi
		if KUBECONFIG=/dev/null steadyenv reset; then exit 1; fi`)
	p.Expect(p.succeed(`steadyenv run --nodes 1 --apiserver-arg --service-cluster-ip-range=10.7.0.0/24 -- sh test.sh 2>&1`)).
		To(MatchRegexp(`(?s)system:serviceaccount:default:robot\nsomebody\n.*10\.7\.0\.1\n.*leads to no cluster.*steadyenv timeline: `))
}

func TestDetachedUpLeavesNothing(t *testing.T) {
	p := newWorkspace(t)
	kubeconfig := filepath.Join(p.dir, "k")
	listed := func() string { return p.succeed("steadyenv ps") }

	// cat would wait for as long as any process has its pipe.
	p.succeed(`steadyenv up -d --kubeconfig k --idle 2s 9>&1 2>&1 | cat`)
	p.Eventually(listed).Should(ContainSubstring("No cluster"))
	p.Expect(kubeconfig).NotTo(BeAnExistingFile())

	p.succeed(`: >k; steadyenv up -d --kubeconfig k 9>&1 2>&1 | cat; cp k stale`)
	p.Expect(os.Stat(kubeconfig)).To(HaveField("Mode()", BeEquivalentTo(0o600)))
	p.Expect(p.sh("steadyenv up -d --kubeconfig k")).To(And(gexec.Exit(1), HaveField("Err", gbytes.Say("is in use"))))
	holder, err := strconv.Atoi(regexp.MustCompile(`process (\d+)`).FindStringSubmatch(listed())[1])
	p.Expect(err).To(Succeed())
	p.Expect(syscall.Kill(holder, syscall.SIGKILL)).To(Succeed())
	p.Eventually(kubeconfig).ShouldNot(BeAnExistingFile())
	p.Eventually(listed).Should(ContainSubstring("No cluster"))

	// A kubeconfig that an up has left is replaced, and one that the user has added to stays.
	p.succeed(`steadyenv up -d --kubeconfig stale
		kubectl --kubeconfig stale config set-cluster mine --server https://127.0.0.1:1
		steadyenv settle --kubeconfig stale
		steadyenv down
		grep -q mine stale`)

	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		starter := p.run("up", "--detach", "--kubeconfig", kubeconfig)
		p.Eventually(starter.Err).Should(gbytes.Say("starting etcd"))
		p.Eventually(starter.Signal(sig)).Should(gexec.Exit(128 + int(sig)))
		p.Eventually(func() ([]testkit.Process, error) { return testkit.Processes(kubeconfig) }).Should(BeEmpty())
		p.Expect(kubeconfig).NotTo(BeAnExistingFile())
	}
}
