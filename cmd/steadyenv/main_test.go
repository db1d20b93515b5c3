//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/steadyenv/steadyenv/internal/testkit"
)

func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_COMMAND") != "" {
		main()
		return
	}
	SetDefaultEventuallyTimeout(2 * time.Minute)
	os.Exit(m.Run())
}

// asAShell, as the first argument, has a script run in the command's place, with the same environment.
const asAShell = "(shell)"

// cli returns a function that runs the command, with one cache for the test.
func cli(t *testing.T, env ...string) (*WithT, func(args ...string) *gexec.Session) {
	if testing.Short() {
		t.Skip("needs kube-apiserver and etcd")
	}
	RegisterTestingT(t) // for gexec
	g, dir := NewWithT(t), t.TempDir()
	// The user's own ups must not be among those that down ends. The path is short enough for sockets.
	shared, err := os.MkdirTemp("/tmp", "cli")
	g.Expect(err).To(Succeed())
	t.Cleanup(func() {
		defer os.RemoveAll(shared)
		g.Expect(testkit.Leftovers(dir)).To(Succeed())
		// A binary that the command has built is removed just after its end.
		g.Eventually(filepath.Glob).WithArguments(shared + "/*/steadyenv-run-*").Should(BeEmpty())
	})
	return g, func(args ...string) *gexec.Session {
		self, _ := os.Executable()
		cmd := exec.Command(self, args...)
		if args[0] == asAShell {
			cmd = exec.Command("sh", append([]string{"-ec"}, args[1:]...)...)
		}
		cmd.Env = append(append(os.Environ(), "BE_THE_COMMAND=1", "STEADYENV_OFFLINE=1", "STEADYENV_KEEP_DIR="+filepath.Join(shared, "k"), "TMPDIR="+dir,
			"KUBECONFIG=", "KUBECACHEDIR="+filepath.Join(dir, "kubectl"), "STEADYENV_TMPDIR="+shared, "STEADYENV_CACHE="+filepath.Join(dir, "cache")), env...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the terminal
		session, err := gexec.Start(cmd, nil, nil)
		g.Expect(err).NotTo(HaveOccurred())
		t.Cleanup(func() { session.Kill().Wait() })
		return session
	}
}

func TestRunAndCache(t *testing.T) {
	g, run := cli(t)
	doctor := run("doctor").Wait()
	g.Expect(doctor).To(gexec.Exit(0))
	g.Expect(doctor.Out).To(gbytes.Say(`(?s)kube-apiserver +1\.\d+.*\(from .*etcd +3\..*start slots.*all is in place`))
	kubectl := regexp.MustCompile(`kubectl +(\S+)`).FindStringSubmatch(string(doctor.Out.Contents()))[1]

	s := run("run", "--crds", "../../examples/config/crd/bases", "--clusters", "2", "--", "sh", "-c",
		`"$0" config get-contexts -o name; "$0" --cache-dir "$TMPDIR/kubectl" --context cluster-2 get crd -o name; exit 7`, kubectl).Wait()
	g.Expect(s).To(gexec.Exit(7))
	g.Expect(strings.Fields(string(s.Out.Contents()))).To(ConsistOf("cluster-1", "cluster-2", HaveSuffix("widgets.examples.steadyenv.io")))
	g.Expect(s.Err).To(gbytes.Say("installing CRD 1 of 1"))

	g.Expect(run("cache").Wait().Out).To(gbytes.Say(`snapshot .* 1 CRDs`))
	g.Expect(run("cache", "clear").Wait()).To(gexec.Exit(0))
	g.Expect(run("cache", "list").Wait().Out).To(gbytes.Say("^0 entries"))
}

func TestSignals(t *testing.T) {
	g, run := cli(t)
	s := run("run", "--", "sh", "-c", `trap 'exit 9' TERM; echo waiting; tail -f /dev/null & wait`)
	g.Eventually(s.Out).Should(gbytes.Say("waiting"))
	g.Eventually(s.Signal(syscall.SIGTERM)).Should(gexec.Exit(9))

	s = run("run", "--", "sh", "-c", "kill -KILL $$")
	g.Eventually(s).Should(gexec.Exit(137))

	s = run("up")
	g.Eventually(s.Out).Should(gbytes.Say("export KUBECONFIG="))
	g.Eventually(s.Interrupt()).Should(gexec.Exit(0))

	s = run("up", "--clusters", "3")
	g.Eventually(s.Err).Should(gbytes.Say("starting etcd"))
	g.Eventually(s.Interrupt()).Should(gexec.Exit(130))
}

func TestBadUse(t *testing.T) {
	g, run := cli(t, "TEST_ASSET_ETCD=/no/etcd")
	precious := filepath.Join(t.TempDir(), "precious")
	g.Expect(os.WriteFile(precious, []byte("clusters: [{name: cluster-1, cluster: {server: 'https://127.0.0.1:1'}}]"), 0o600)).To(Succeed())
	for args, want := range map[string]string{
		"run": "no command given", "run -- no-such-command": "no-such-command", "up --clusters 0": "at least 1", "up --clusters 9223372036854775807": "at most",
		"up --crds no/such": "no/such", "down nobody": "no up and no kept cluster has the ID",
		"install 1.2.x": "1.30 or later",
		"up --nodes -1": "Nodes, not -1",
		"settle":        "there are no clusters", "reset 12": "no up has the ID", "settle --timeout 0": "more than 0", "reset --kubeconfig no/such": "no/such",
		"up --rbac x": "--operator names none", "up --operator no-such": "the operator: .*no-such", "up --operator sh --operator-env =X": "NAME=VALUE",
		"up --operator sh --service-account x": "NAMESPACE/NAME", "up --apiserver-arg v=2": "must have the form", "up --scheduler-arg --v=2": "does not run",
		"up --idle 1m": "needs --detach", "up -d --crds no/such": "no/such", "up -d": "/no/etcd",
		"up --kubeconfig no/such/file": "no/such", "up --kubeconfig " + precious: "precious exists", "up --kubeconfig .": "exists",
		"up --operator sh --webhook-port 70000": "takes a port", "up --nope": "unknown flag", "doctor": "PROBLEM.*TEST_ASSET_ETCD",
	} {
		s := run(strings.Fields(args)...).Wait()
		g.Expect(s.ExitCode()).NotTo(BeZero())
		g.Expect(string(s.Out.Contents()) + string(s.Err.Contents())).To(MatchRegexp(want))
	}
	g.Expect(run("version").Wait().Out).To(gbytes.Say("^steadyenv "))
	g.Expect(run("--version").Wait().Out.Contents()).To(Equal(run("version").Wait().Out.Contents()))
}

func TestUnusualSurroundings(t *testing.T) {
	g, run := cli(t, "TMPDIR="+filepath.Join(t.TempDir(), "missing"))
	g.Expect(run("doctor").Wait()).To(And(gexec.Exit(1), gbytes.Say("temporary directory +PROBLEM")))

	t.Chdir(t.TempDir())
	_, run = cli(t, "TMPDIR=.")
	g.Expect(run("run", "--", "sh", "-c", `cd / && test -r "$KUBECONFIG"`).Wait()).To(gexec.Exit(0))

	// The command runs up again, with an output that is open for reading only.
	self, _ := os.Executable()
	_, run = cli(t)
	g.Expect(run("run", "--", "sh", "-c", `"$0" up 1</dev/null`, self).Wait()).To(And(gexec.Exit(1), HaveField("Err", gbytes.Say("printing the kubeconfig"))))
}

func TestInstallAndNodes(t *testing.T) {
	g, run := cli(t)
	dir := t.TempDir()
	g.Expect(run("install", "--dir", dir).Wait()).To(gexec.Exit(0))
	g.Expect(os.ReadDir(dir)).To(HaveLen(5))

	_, run = cli(t, "KUBEBUILDER_ASSETS="+dir)
	s := run("run", "--nodes", "3", "--", "sh", "-c", `"$0" "$1" create deployment web --image web --replicas 2 && "$0" "$1" rollout status deployment web --timeout 1m`,
		filepath.Join(dir, "kubectl"), "--cache-dir="+t.TempDir()).Wait()
	g.Expect(s).To(And(gexec.Exit(0), gbytes.Say("successfully rolled out")))
}

func TestPsAndDown(t *testing.T) {
	dir, err := os.MkdirTemp("", "k")
	g, run := cli(t, "STEADYENV_KEEP=10m", "STEADYENV_KEEP_DIR="+dir)
	g.Expect(err).To(Succeed())
	defer os.RemoveAll(dir) // which ends what a failure has left
	g.Expect(run("run", "--", "true").Wait()).To(gexec.Exit(0))
	g.Expect(run("ps").Wait()).To(gbytes.Say(`none +(9m\d+s|10m0s) +Kubernetes v1\.\d+`))
	g.Expect(run("doctor").Wait()).To(gbytes.Say(`kept clusters +1;`))

	test := run("run", "--", "sh", "-c", `trap 'exit 0' INT; echo waiting; tail -f /dev/null & wait`)
	g.Eventually(test.Out).Should(gbytes.Say("waiting"))
	g.Expect(test.Err).To(gbytes.Say("taking kept cluster"))
	g.Expect(run("ps").Wait()).To(gbytes.Say("process %d ", test.Command.Process.Pid))
	g.Expect(run("down").Wait()).To(gbytes.Say("is in use"))
	g.Eventually(test.Interrupt()).Should(gexec.Exit(0))
	g.Expect(run("ps").Wait()).To(gbytes.Say("No cluster is kept"))

	up := run("up")
	g.Eventually(up.Out).Should(gbytes.Say("export KUBECONFIG="))
	g.Expect(run("down").Wait()).To(And(gbytes.Say("Ended"), gbytes.Say("Ended")), "the up, and then the kept cluster that it held")
	g.Eventually(up).Should(gexec.Exit(0))
	g.Expect(run("ps").Wait()).To(gbytes.Say("No cluster is kept"))

	g.Expect(run("run", "--", "true").Wait()).To(gexec.Exit(0))
	g.Expect(run("down").Wait()).To(gbytes.Say("Ended"))
	g.Expect(testkit.Processes(dir)).To(BeEmpty())
}
