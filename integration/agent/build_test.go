package agent

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/operator"
)

// module writes a module whose main package has these files.
func module(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	files["go.mod"] = "module toy\n\ngo 1.21\n"
	for name, text := range files {
		NewWithT(t).Expect(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)).To(Succeed())
	}
	return dir
}

const emptyMain = "package main\nimport _ \"net/http\"\nfunc main() {}\n"

func TestAPackageIsBuiltOnceAndWithItsFlags(t *testing.T) {
	t.Setenv("GOFLAGS", "") // it may name this project's go.mod
	g, compiled := NewWithT(t), 0
	dir := module(t, map[string]string{"main.go": emptyMain, "broken.go": "//go:build !mended\npackage main\nvar _ = missing\n"})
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
