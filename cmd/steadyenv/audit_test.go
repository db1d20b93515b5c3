//go:build unix

package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/steadyenv/steadyenv/internal/search/report"
)

func read(g *WithT, path ...string) string {
	data, err := os.ReadFile(filepath.Join(path...))
	g.Expect(err).To(Succeed())
	return string(data)
}

func TestAuditOfAProject(t *testing.T) {
	g, run := cli(t)
	project := t.TempDir()
	g.Expect(os.CopyFS(filepath.Join(project, "config"), os.DirFS("../../examples/config"))).To(Succeed())
	output, err := exec.Command("go", "build", "-o", filepath.Join(project, "manager"), "../../examples/cmd").CombinedOutput()
	g.Expect(err).To(Succeed(), string(output))
	t.Chdir(project)
	audit := func(flags ...string) *gexec.Session {
		return run(append(append([]string{"audit"}, flags...), "--", "./manager", "--health-probe-bind-address=$(STEADYENV_PROBE_ADDRESS)",
			"--webhook-host=$(STEADYENV_WEBHOOK_HOST)", "--webhook-port=$(STEADYENV_WEBHOOK_PORT)", "--webhook-cert-path=$(STEADYENV_WEBHOOK_CERT_DIR)")...).Wait("6m")
	}

	s := audit("--replay", "Widget door: upgrade", "--previous", "./manager")
	g.Expect(s).To(gexec.Exit(0), string(s.Err.Contents()))
	g.Expect(s.Out).To(gbytes.Say(`(?s)0 findings.*Permissions never used: .*; get, update deployments.apps`))

	// Its role forgets a verb that only a change needs.
	role := read(g, "config/rbac/role.yaml")
	g.Expect(os.WriteFile("config/rbac/role.yaml", []byte(strings.Replace(role, "  - update\n", "", 1)), 0o600)).To(Succeed())
	const change = "Widget door: change spec.color"
	s = audit("--replay", change, "--junit", "out/junit.xml", "--html", "out", "--json", "out/report.json")
	g.Expect(s).To(gexec.Exit(1), string(s.Err.Contents()))
	g.Expect(s.Out).To(gbytes.Say(`(?s)cannot update resource "configmaps".*Repeat: +steadyenv audit --replay '` + change + `' -- ./manager`))
	g.Expect(string(s.Out.Contents()) + string(s.Err.Contents())).NotTo(ContainSubstring("Accept: []string"))
	g.Expect(read(g, "out/junit.xml")).To(ContainSubstring(`failures="1"`))
	g.Expect(read(g, "out/index.html")).To(ContainSubstring(`href="findings-1.html"`))
	g.Expect(read(g, "out/findings-1.html")).To(ContainSubstring("configmaps"))

	g.Expect(read(g, "out/report.json")).To(ContainSubstring(`"id": "request-denied Widget configmaps update"`))
	s = run("merge", "--html", "merged", "out/report.json").Wait()
	g.Expect(s).To(gexec.Exit(1), string(s.Err.Contents()))
	g.Expect(read(g, "merged/findings-1.html")).To(ContainSubstring("configmaps"))

	g.Expect(audit("--replay", change, "--accept")).To(gexec.Exit(0))
	s = audit("--replay", change)
	g.Expect(s).To(gexec.Exit(0), string(s.Err.Contents()))
	g.Expect(s.Out).To(gbytes.Say("1 accepted"))
}

func TestAuditWithoutAVerdict(t *testing.T) {
	g, run := cli(t)
	for want, args := range map[string][]string{
		"is no directory":           {"./manager"},
		"writing the report":        {"--junit", "main.go/junit.xml", "--", "true"},
		"unknown flag":              {"--sample", "x", "--", "true"},
		"there is no config/sample": {"--", "true"},
		"--shard takes":             {"--samples", "x", "--shard", "0/4", "--", "true"},
		"no such file":              {"--samples", "x", "--accepted", "absent.txt", "--", "true"},
		"executable file not found": {"--samples", "x", "--", "no-such-operator"},
	} {
		s := run(append([]string{"audit"}, args...)...).Wait()
		g.Expect(s).To(gexec.Exit(2), want)
		g.Expect(s.Err).To(gbytes.Say(want))
	}
}

func TestAnAuditThatCannotBeginReplacesTheLastReport(t *testing.T) {
	g, run := cli(t)
	dir := t.TempDir()
	g.Expect(os.WriteFile(filepath.Join(dir, "findings-1.html"), nil, 0o600)).To(Succeed())
	g.Expect(run("audit", "--html", dir, "--junit", filepath.Join(dir, "junit.xml"), "--samples", "x", "--", "no-such-operator").Wait()).To(gexec.Exit(2))
	g.Expect(read(g, dir, "index.html")).To(And(ContainSubstring("Could not judge"), ContainSubstring("no-such-operator")))
	g.Expect(read(g, dir, "junit.xml")).To(ContainSubstring(`errors="1"`))
	g.Expect(filepath.Join(dir, "findings-1.html")).NotTo(BeAnExistingFile())
}

func TestTheCommandOfAFindingHasNoCredential(t *testing.T) {
	t.Setenv("CLOUD_TOKEN", "made-up-token-7431")
	cmd := auditCommand()
	g := NewWithT(t)
	g.Expect(cmd.ParseFlags([]string{"--html", "out", "--operator-env", "TOKEN=made-up-token-7431", "--host", "a=b", "--", "./manager", "$(X)"})).To(Succeed())
	g.Expect(commandLine(cmd, cmd.Flags().Args(), "Stall a: rest")).
		To(Equal(`steadyenv audit --host=a=b --operator-env=TOKEN="$CLOUD_TOKEN" --replay 'Stall a: rest' -- ./manager '$(X)'`))
}

func TestAcceptedFileAsPeopleSaveIt(t *testing.T) {
	g, file := NewWithT(t), filepath.Join(t.TempDir(), "accepted.txt")
	g.Expect(os.WriteFile(file, []byte("\ufeff# ours\r\n\r\n  a => b \r\nc => d"), 0o600)).To(Succeed())
	g.Expect(updateAccepted(file, &report.Report{
		Findings:  []report.Finding{{Headline: "It panics", Details: []report.Detail{{ID: "panic f", Case: "e"}}}},
		Rewritten: map[string][]string{"a => b": {"panic b # a"}},
	})).To(Succeed())
	g.Expect(readAccepted(file, false)).To(Equal([]string{"panic b # a", "c => d", "panic f # e"}))
	g.Expect(read(g, file)).To(HavePrefix("# ours"))
	g.Expect(filepath.Glob(filepath.Join(filepath.Dir(file), "*"))).To(HaveLen(1))
}

func TestExplain(t *testing.T) {
	g, run := cli(t)
	g.Expect(run("explain", "change-ignored").Wait().Out).To(gbytes.Say(`(?s)Remedy:.*fixed-field`))
	g.Expect(run("explain", "nonsense").Wait()).To(gexec.Exit(1))
}

func TestMergeLinksToNoTimelineThatAFindingLacks(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	// A merge without --html writes such a report.
	file, html := filepath.Join(dir, "all.json"), filepath.Join(dir, "html")
	g.Expect(os.WriteFile(file, []byte(`{"verdict": "findings", "findings": [{"summary": "It panics"}]}`), 0o600)).To(Succeed())
	g.Expect(merge(io.Discard, []string{file}, &outputFlags{html: html})).To(MatchError(statusFindings))
	g.Expect(filepath.Join(html, "findings-1.html")).NotTo(BeAnExistingFile())
	g.Expect(read(g, html, "index.html")).NotTo(ContainSubstring("findings-1.html"))
}
