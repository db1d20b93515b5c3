//go:build unix

package main

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
)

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
	p.Expect(p.succeed("steadyenv run --project '" + examples + "' -- sh -e test.sh")).To(HaveSuffix("grey grey"))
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
