package agent

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

// module writes a module whose main package has these files.
func module(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		NewWithT(t).Expect(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)).To(Succeed())
	}
	return dir
}

func TestAPackageIsBuiltOnceAndWithItsFlags(t *testing.T) {
	t.Setenv("GOFLAGS", "") // it may name this project's go.mod
	g, compiled := NewWithT(t), 0
	dir := module(t, map[string]string{
		"go.mod":  "module toy\ngo 1.21\n", // whose timers are of an older kind
		"main.go": "package main\nimport _ \"net/http\"\nfunc main() {}\n", "broken.go": "//go:build !mended\npackage main\nvar _ = missing\n",
	})
	cmd := operator.Command{Dir: dir, Package: ".", BuildProgress: func(n, _ int) { compiled = n }}
	g.Expect(operator.Build(t.Context(), cmd)).To(MatchError(MatchRegexp(`(?s)broken.go:3:9: undefined: missing.*as Path`)))
	cmd.BuildFlags, compiled = []string{"-tags=mended"}, 0
	g.Expect(operator.Build(t.Context(), cmd)).To(Succeed())
	g.Expect(compiled).To(BeNumerically(">", 0))
	g.Expect(os.Remove(filepath.Join(dir, "main.go"))).To(Succeed())
	g.Expect(operator.Build(t.Context(), cmd)).To(Succeed())
}

func TestABadCommandIsRefused(t *testing.T) {
	g := NewWithT(t)
	for complaint, cmd := range map[string]operator.Command{
		"not both":                 {Path: "sh", Package: "."},
		"only with a Package":      {Path: "sh", Mounts: map[string]string{"/a": "/b"}},
		"absolute path":            {Package: ".", Mounts: map[string]string{"a": "/b"}},
		"no pattern":               {Package: ".", Hosts: map[string]string{"example.com": "127.0.0.1:1"}},
		"HOST:PORT on loopback":    {Package: ".", Hosts: map[string]string{"*:1": "example.com:1"}},
		"is no port":               {Package: ".", ProbePort: 70000},
		"cannot begin with a dash": {Package: "-x"},
		"exactly one main package": {Package: "fmt"},
		"directory not found":      {Package: "./missing"},
	} {
		g.Expect(operator.Build(t.Context(), cmd)).To(MatchError(ContainSubstring(complaint)))
	}
}

const usesALibrary = `package main

import (
	"net/http"

	"golang.org/x/sys/unix"
)

func main() {
	println("mounted:", unix.Access("/mounted", unix.F_OK) == nil)
	panic(http.ListenAndServe(":8081", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
}`

func TestALibraryIsPatchedWhereverItLies(t *testing.T) {
	t.Setenv("GOFLAGS", "")
	c := framework.Take(t, pool)
	sums, err := os.ReadFile("../../go.sum")
	NewWithT(t).Expect(err).To(Succeed())
	version, err := exec.Command("go", "list", "-m", "golang.org/x/sys").Output()
	NewWithT(t).Expect(err).To(Succeed())
	for name, layout := range map[string]struct{ prepare, flags []string }{
		"in the module cache": {[]string{"version"}, []string{"-cover"}},
		"in another go.mod":   {[]string{"mod", "edit", "-droprequire=golang.org/x/sys"}, []string{"-modfile=other.mod"}},
		"vendored":            {[]string{"mod", "vendor"}, nil},
		"in a workspace":      {[]string{"work", "init", "."}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			g, goMod := NewWithT(t), "module toy\n\ngo 1.25.0\n\nrequire "+string(version)
			prepare := exec.Command("go", layout.prepare...)
			prepare.Dir = module(t, map[string]string{
				"go.mod": goMod, "go.sum": string(sums), "other.mod": goMod, "other.sum": string(sums), "main.go": usesALibrary,
			})
			g.Expect(prepare.Run()).To(Succeed())
			before, err := os.ReadFile(filepath.Join(prepare.Dir, "go.mod"))
			g.Expect(err).To(Succeed())
			op := framework.ExecOperator(t, c, operator.Command{
				Dir: prepare.Dir, Package: ".", BuildFlags: layout.flags, Mounts: map[string]string{"/mounted": prepare.Dir},
			})
			g.Expect(op.Logs()).To(ContainElement("mounted: true"))
			g.Expect(os.ReadFile(filepath.Join(prepare.Dir, "go.mod"))).To(Equal(before))
		})
	}
}
