package integration

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
)

// roleVariable makes this test binary play one of roles, in a child process.
const roleVariable = "INTEGRATION_ROLE"

var roles = map[string]func(){
	"holder":   func() { asTest(holdCluster) },
	"ginkgo":   func() { asTest(runChildSuite) },
	"stuck":    func() { asTest(getStuck) },
	"operator": runOperatorBinary,
	"messy":    messAbout,
	"visitor":  func() { visit(context.Background(), cluster.Config{}) },
	"key-pair": runKeyPairBinary,
}

func asTest(test func(*testing.T)) {
	everything := func(string, string) (bool, error) { return true, nil }
	testing.Main(everything, []testing.InternalTest{{Name: "TestChild", F: test}}, nil, nil)
}

// holdCluster starts a cluster, and panics when its standard input closes.
func holdCluster(t *testing.T) {
	cfg := cluster.Config{}
	if os.Getenv("WITH_CONTROLLERS") != "" {
		cfg.Controllers = []string{cluster.CommonControllers}
	}
	framework.Start(t, cfg)
	fmt.Println("holding")
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		if os.Getenv("WITH_TIMEOUT") != "" {
			// A -timeout on the command line could strike before the cluster is up.
			_ = flag.Set("test.timeout", "1ms")
			asTest(func(*testing.T) { select {} })
		}
		panic("bare goroutine")
	}()
	select {}
}

func failOnCluster(t *testing.T) {
	framework.Start(t, cluster.Config{})
	t.Error("failing on purpose")
}

func command(t *testing.T, name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, name, args...)
}

// actor is this binary in a role, with a temporary directory of its own.
type actor struct {
	*exec.Cmd
	tmp    string
	output *gbytes.Buffer
	// cue closes its standard input.
	cue func() error
}

func (a *actor) text() string { return string(a.output.Contents()) }

func play(t *testing.T, role string, env ...string) *actor {
	a := &actor{Cmd: command(t, must(os.Executable()), "-test.v"), tmp: t.TempDir(), output: gbytes.NewBuffer()}
	a.Env = append(append(os.Environ(), roleVariable+"="+role, "TMPDIR="+a.tmp), env...)
	a.Stdout, a.Stderr = a.output, a.output
	a.cue = must(a.StdinPipe()).Close
	NewWithT(t).Expect(a.Start()).To(Succeed())
	t.Cleanup(func() {
		_ = a.Process.Kill()
		_ = a.Wait()
	})
	return a
}
