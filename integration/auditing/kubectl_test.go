package auditing

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/search/report"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

func TestKubectlStepsShowTheirBug(t *testing.T) {
	t.Parallel()
	for name, shown := range map[string]string{
		"unwatched":    `configmaps "fish" not found`,
		"kept-service": "kind: Service",
		"merged-keys":  "audita: audit",
		"leak":         "kind: ClusterRole",
		"new-password": `(?m)^\+ +password: `,
		"unread-input": `(?m)^\+ +user: `,
		"collision":    `(?m)^\+ +uid: `,
		"old-password": `(?ms)^ apiVersion: v1$.*^ +password: .*^\+ +uid: `,
		"dangling":     `(?s)services "fish" not found.*address: fish.default.svc`,
	} {
		t.Run(name, func(t *testing.T) {
			buggy := faulty[name]
			findings := buggy.judgeSaved(t, savedFile(name)).Findings
			NewWithT(t).Expect(findings).To(HaveLen(1))
			NewWithT(t).Expect(lastOutputOf(t, buggy, findings[0])).To(MatchRegexp(shown), findings[0].Kubectl)
		})
	}
}

// lastOutputOf runs a finding's steps against a toy, and returns what they print after their last pause. In place of each pause, the toy settles.
func lastOutputOf(t *testing.T, buggy toy, f report.Finding) (output string) {
	g, c := borrow(t, nodePool) // for its garbage collector
	op := framework.StartOperator(t, c, keeperWith(append(slices.Clone(buggy.traits), runsNoPods)...))
	found, err := testkit.Binaries(t.Context())
	g.Expect(err).To(Succeed())
	home := t.TempDir()
	g.Expect(os.WriteFile(filepath.Join(home, "config"), c.Kubeconfig(), 0o600)).To(Succeed())

	cmd := exec.CommandContext(t.Context(), "bash", "-c", "exec 2>&1; sleep() { echo paused; read -r _; }\n"+f.Kubectl)
	cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "config"), "PATH=" + filepath.Dir(found.Kubectl.Path) + ":" + os.Getenv("PATH")}
	enter, err := cmd.StdinPipe()
	g.Expect(err).To(Succeed())
	printed, err := cmd.StdoutPipe()
	g.Expect(err).To(Succeed())
	g.Expect(cmd.Start()).To(Succeed())
	for lines := bufio.NewScanner(printed); lines.Scan(); {
		switch line := lines.Text(); {
		case strings.HasPrefix(line, "Restart the operator"):
			g.Expect(op.Restart(t.Context())).To(Succeed())
		case line == "paused":
			framework.Settle(t, c)
		default:
			output += line + "\n"
			continue
		}
		output = ""
		g.Expect(fmt.Fprintln(enter)).To(Equal(1))
	}
	_ = cmd.Wait() // diff and a get of what is missing both fail
	return output
}
