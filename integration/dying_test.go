package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

func TestNoServerOutlivesItsProcess(t *testing.T) {
	takeTurn(t)
	for name, way := range map[string]struct {
		env    string
		signal os.Signal
		trace  string
	}{
		"panic":   {trace: "panic: bare goroutine"},
		"timeout": {env: "WITH_TIMEOUT=1", trace: "test timed out"},
		"SIGINT":  {signal: os.Interrupt},
		"SIGKILL": {env: "WITH_CONTROLLERS=1", signal: syscall.SIGKILL},
	} {
		t.Run(name, func(t *testing.T) {
			g, holder := NewWithT(t), play(t, "holder", way.env)
			g.Eventually(holder.text).Should(ContainSubstring("holding"))
			g.Expect(len(must(testkit.Processes(holder.tmp + "/")))).To(BeNumerically(">=", 2))
			if way.signal != nil {
				g.Expect(holder.Process.Signal(way.signal)).To(Succeed())
			} else {
				g.Expect(holder.cue()).To(Succeed())
			}
			g.Expect(holder.Wait()).NotTo(Succeed())
			g.Expect(holder.text()).To(ContainSubstring(way.trace))
			g.Expect(testkit.AwaitNoProcess(holder.tmp)).To(Succeed())

			abandoned := must(filepath.Glob(holder.tmp + "/steadyenv-run-*"))
			g.Expect(abandoned).To(HaveLen(1))
			next := play(t, "holder", "TMPDIR="+holder.tmp, "TEST_ASSET_ETCD="+script(t, "exit 1"))
			g.Expect(next.Wait()).NotTo(Succeed())
			g.Expect(testkit.Leftovers(holder.tmp)).To(Succeed(), "the next start sweeps")
		})
	}
}

// The starter shows its progress at once, which a call of package framework does only after 30 s.
func init() {
	roles["starter"] = func() {
		visit(logr.NewContext(context.Background(), logs.Lines(0, func(line string) { fmt.Println(line) })), cluster.Config{})
		fmt.Println("has started")
	}
}

func TestSlotsSpanProcesses(t *testing.T) {
	g := NewWithT(t)
	limit := []string{"STEADYENV_MAX_STARTS=1", "STEADYENV_CACHE=off"}
	stuck := play(t, "starter", append(limit, "TEST_ASSET_ETCD="+script(t, "tail -f /dev/null"))...)
	g.Eventually(stuck.text).Should(ContainSubstring("starting etcd"))
	queued := play(t, "starter", limit...)
	g.Eventually(queued.text).Should(ContainSubstring("waiting for a start slot"))
	g.Expect(queued.text()).NotTo(ContainSubstring("starting etcd"))
	g.Expect(stuck.Process.Kill()).To(Succeed())
	g.Eventually(queued.text).Should(ContainSubstring("has started"))
}

func TestDeadServerIsReportedOnce(t *testing.T) {
	takeTurn(t)
	for _, binary := range []string{"etcd", "kube-apiserver", "kube-controller-manager"} {
		g, owner := NewWithT(t), newFakeT(t, "owner")
		c := start(owner, cluster.Config{Name: "hub", Controllers: []string{"serviceaccount"}})
		during, alongside := newFakeT(t, "during"), newFakeT(t, "alongside")
		framework.Use(during, c)
		framework.Use(alongside, c)
		kill(g, c, binary)
		g.Eventually(c.Err).Should(failWith(binary+" exited", "signal: killed", "last output"))
		g.Expect(during.end()).To(ConsistOf(ContainSubstring(binary + " exited")))
		g.Expect(alongside.end()).To(ConsistOf(ContainSubstring(binary + " exited")))
		g.Expect(during.log.text()).To(containAll("steadyenv diagnostics", "hub: ", binary+" exited"))

		later := newFakeT(t, "later")
		framework.Use(later, c)
		g.Expect(later.end()).To(BeEmpty())
		g.Expect(owner.end()).To(BeEmpty())
	}
}
