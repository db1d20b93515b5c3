package bench

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// BenchmarkCommandLine times whole processes, as a script sees them, on a cluster with nodes and an operator.
func BenchmarkCommandLine(b *testing.B) {
	dir := b.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	command := func(path string, args ...string) *exec.Cmd {
		cmd := exec.Command(path, args...)
		cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "KUBECACHEDIR="+filepath.Join(dir, "cache"), "KUBEBUILDER_ASSETS="+assets())
		return cmd
	}
	run := func(cmd *exec.Cmd) float64 {
		return timed(func() {
			if out, err := cmd.CombinedOutput(); err != nil {
				b.Fatalf("%s: %v\n%s", cmd, err, out)
			}
		})
	}
	steadyenv, manager, kubectl := filepath.Join(dir, "steadyenv"), filepath.Join(dir, "manager"), filepath.Join(assets(), "kubectl")
	run(exec.Command("go", "build", "-o", steadyenv, "../../cmd/steadyenv"))
	run(exec.Command("go", "build", "-o", manager, "../../examples/cmd"))

	up := command(steadyenv, "up", "--kubeconfig", kubeconfig, "--nodes", "1", "--crds", "../../examples/config/crd/bases", "--operator", manager,
		"--operator-arg", "--health-probe-bind-address=$(STEADYENV_PROBE_ADDRESS)", "--operator-arg", "--webhook-host=$(STEADYENV_WEBHOOK_HOST)",
		"--operator-arg", "--webhook-port=$(STEADYENV_WEBHOOK_PORT)", "--operator-arg", "--webhook-cert-path=$(STEADYENV_WEBHOOK_CERT_DIR)")
	output := bufio.NewReader(must(up.StdoutPipe()))
	check(up.Start())
	b.Cleanup(func() {
		check(up.Process.Signal(os.Interrupt))
		check(up.Wait())
	})
	must(output.ReadString('\n'))

	// The first of each pays for the operator's start and for kubectl's discovery.
	var get, settle series
	for i := range 1 + 3*pairs {
		getting, settling := run(command(kubectl, "get", "widgets")), run(command(steadyenv, "settle"))
		if i > 0 {
			get.add(getting)
			settle.add(settling)
		}
	}
	atMost(b, "steadyenv settle, idle, against kubectl get", "s", get.median(), settle.median(), 1)
}
