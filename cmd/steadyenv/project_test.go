//go:build unix

package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
)

// coldBuild bounds a command that may have to compile all of the example's libraries with the agent.
const coldBuild = 30 * time.Minute

func TestRunWithAProject(t *testing.T) {
	p := newWorkspace(t)
	examples, err := filepath.Abs("../../examples")
	p.Expect(err).To(Succeed())
	p.write("widget.json", `{"apiVersion": "examples.steadyenv.io/v2", "kind": "Widget", "metadata": {"name": "door"}, "spec": {"replicas": 1}}`)
	// The colour shows that the webhook is called, and the older version that conversion is. Both must outlast a reset.
	p.write("test.sh", `steadyenv reset
		kubectl create -f widget.json
		steadyenv settle
		kubectl get configmap door -o jsonpath='{.data.color} '
		kubectl get widgets.v1.examples.steadyenv.io door -o jsonpath='{.paint}'`)
	s := p.run(asAShell, `cd "$0"; steadyenv run --project "$1" -- sh -e test.sh`, p.dir, examples).Wait(coldBuild)
	p.Expect(s).To(gexec.Exit(0), "%s", s.Err.Contents())
	p.Expect(s.Out.Contents()).To(HaveSuffix("grey grey"))
}

// Each cluster of the pool needs the install with its own webhook address.
func TestAuditWithOnlyADirectory(t *testing.T) {
	g, run := cli(t)
	s := run("audit", "--clusters", "2", "--max-trials", "4", "../../examples").Wait(coldBuild)
	g.Expect(s).To(gexec.Exit(0), "%s%s", s.Out.Contents(), s.Err.Contents())
	g.Expect(s.Err).To(gbytes.Say("the install is config/default"))
	g.Expect(s.Out).To(gbytes.Say(`(?s)4 cases, 0 findings.*reached [1-9]\d% of the \d+ statements`))
}

func TestInit(t *testing.T) {
	g, run := cli(t)
	dir := t.TempDir()
	settings := filepath.Join(dir, "steadyenv.yaml")
	g.Expect(os.CopyFS(filepath.Join(dir, "config"), os.DirFS("../../examples/config"))).To(Succeed())
	g.Expect(run("init", dir).Wait()).To(And(gexec.Exit(2), HaveField("Err", gbytes.Say(`(?s)which program.*widget-operator/manager:`))))
	g.Expect(settings).NotTo(BeAnExistingFile())

	g.Expect(os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module example.com/shop"), 0o600)).To(Succeed())
	g.Expect(os.WriteFile(filepath.Join(dir, "main.go"), []byte("package main\nimport _ \"k8s.io/client-go/rest\""), 0o600)).To(Succeed())
	g.Expect(run("init", dir).Wait()).To(gexec.Exit(0))
	g.Expect(os.ReadFile(settings)).To(And(ContainSubstring(`install: ["config/default"]`), ContainSubstring(`package: "."`)))

	g.Expect(os.WriteFile(settings, []byte("# ours"), 0o600)).To(Succeed())
	g.Expect(run("init", dir).Wait()).To(gexec.Exit(0))
	g.Expect(os.ReadFile(settings)).To(BeEquivalentTo("# ours"))
}
