//go:build unix

package main

import (
	"encoding/xml"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/steadyenv/steadyenv/explore"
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
			"--webhook-host=$(STEADYENV_WEBHOOK_HOST)", "--webhook-port=$(STEADYENV_WEBHOOK_PORT)", "--webhook-cert-path=$(STEADYENV_WEBHOOK_CERT_DIR)")...).Wait()
	}

	s := audit("--replay", "Widget door: upgrade", "--previous", "./manager")
	g.Expect(s).To(gexec.Exit(0), string(s.Err.Contents()))
	g.Expect(s.Out).To(gbytes.Say(`(?s)0 findings.*Permissions never used: .*create, get, update deployments.apps`))

	// Its role forgets a verb that only a change needs.
	role := read(g, "config/rbac/role.yaml")
	g.Expect(os.WriteFile("config/rbac/role.yaml", []byte(strings.Replace(role, "  - update\n", "", 1)), 0o600)).To(Succeed())
	const change = "Widget door: change spec.color"
	s = audit("--replay", change, "--junit", "out/junit.xml", "--html", "out")
	g.Expect(s).To(gexec.Exit(1), string(s.Err.Contents()))
	g.Expect(s.Out).To(gbytes.Say(`(?s)cannot update resource "configmaps".*add --replay '` + change))
	g.Expect(string(s.Out.Contents()) + string(s.Err.Contents())).NotTo(ContainSubstring("Accept: []string"))
	g.Expect(read(g, "out/junit.xml")).To(ContainSubstring(`failures="1"`))
	g.Expect(read(g, "out/index.html")).To(ContainSubstring(`href="findings-1.html"`))
	g.Expect(read(g, "out/findings-1.html")).To(ContainSubstring("configmaps"))

	g.Expect(audit("--replay", change, "--accept")).To(gexec.Exit(0))
	s = audit("--replay", change)
	g.Expect(s).To(gexec.Exit(0), string(s.Err.Contents()))
	g.Expect(s.Out).To(gbytes.Say("1 accepted"))
}

func TestAuditWithoutAVerdict(t *testing.T) {
	g, run := cli(t)
	for want, args := range map[string][]string{
		"no operator given":         {},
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

func TestAuditReportsKeepTextAsText(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	const text = "</pre><script>alert(1)</script> ]]> \x1b &"
	report := &explore.Report{Findings: []explore.Finding{{Plan: text, Story: text, Differences: []string{text}}}, Tried: map[string]time.Duration{text: 0, "fine": 0}, Coverage: []string{text}}
	g.Expect(writeHTML(dir, report)).To(Succeed())
	g.Expect(read(g, dir, "index.html")).To(And(ContainSubstring("&lt;script&gt;"), Not(ContainSubstring("<script>"))))
	g.Expect(writeJUnit(filepath.Join(dir, "junit.xml"), report)).To(Succeed())
	var suite junitSuite
	g.Expect(xml.Unmarshal([]byte(read(g, dir, "junit.xml")), &suite)).To(Succeed())
	g.Expect(suite.Cases).To(HaveExactElements(HaveField("Failure.Text", ContainSubstring("<script>")), HaveField("Failure", BeNil())))
}

func TestAcceptedFileAsPeopleSaveIt(t *testing.T) {
	g, file := NewWithT(t), filepath.Join(t.TempDir(), "accepted.txt")
	g.Expect(os.WriteFile(file, []byte("\ufeff# ours\r\n\r\n  a => b \r\nc => d"), 0o600)).To(Succeed())
	g.Expect(addAccepted(file, &explore.Report{Findings: []explore.Finding{{Story: "two\nlines", Accept: []string{"e => f"}}}})).To(Succeed())
	g.Expect(readAccepted(file, false)).To(Equal([]string{"a => b", "c => d", "e => f"}))
	g.Expect(read(g, file)).To(HavePrefix("# ours"))
}
