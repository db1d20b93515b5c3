//go:build unix

package binaries

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/steadyenv/steadyenv/internal/base/logs"
)

// moduleProxy has a Kubernetes of a few lines, with the layout of the real one.
func moduleProxy(g *WithT, dir string) {
	publishModule := func(module, v string, files map[string]string) {
		var archive bytes.Buffer
		zipped := zip.NewWriter(&archive)
		for name, text := range files {
			file, err := zipped.Create(module + "@" + v + "/" + name)
			g.Expect(err).To(Succeed())
			g.Expect(io.WriteString(file, text)).Error().To(Succeed())
		}
		base := filepath.Join(dir, module, "@v", v)
		g.Expect(errors.Join(zipped.Close(), os.MkdirAll(filepath.Dir(base), 0o700), os.WriteFile(base+".zip", archive.Bytes(), 0o600),
			os.WriteFile(base+".mod", []byte(files["go.mod"]), 0o600), os.WriteFile(base+".info", fmt.Appendf(nil, `{"Version":%q}`, v), 0o600))).To(Succeed())
	}
	publishModule("k8s.io/component-base", "v0.36.2", map[string]string{
		"go.mod": "module k8s.io/component-base\n", "version/version.go": "package version\nvar gitVersion = `v0.0.0`\nfunc Get() string { return gitVersion }\n",
	})
	publishModule(kubernetesModule, "v1.99.0", map[string]string{"go.mod": "module k8s.io/kubernetes\n\ngo 1.99.0\n"})
	const program = "package main\nimport `k8s.io/component-base/version`\nfunc main() { println(version.Get()) }\n"
	publishModule(kubernetesModule, "v1.36.2", map[string]string{
		"go.mod":                     "module k8s.io/kubernetes\n\ngo 1.22\n\nrequire k8s.io/component-base v0.0.0\n\nreplace (\n\tk8s.io/component-base => ./staging/src/k8s.io/component-base\n)\n",
		"cmd/kube-scheduler/main.go": program, "cmd/kube-controller-manager/main.go": program,
	})
}

func TestWhatIsNotPublishedIsBuilt(t *testing.T) {
	g, path := NewWithT(t), os.Getenv("PATH")
	buildCache, err := exec.Command("go", "env", "GOCACHE").Output()
	g.Expect(err).To(Succeed())
	dir := bare(t)
	moduleProxy(g, dir)
	for name, value := range map[string]string{
		"PATH": path, "GOCACHE": strings.TrimSpace(string(buildCache)), "GOMODCACHE": filepath.Join(dir, "modules"), "GOPROXY": "file://" + dir, "GOSUMDB": "off", "GOTOOLCHAIN": "local",
	} {
		t.Setenv(name, value)
	}
	t.Cleanup(func() { g.Expect(exec.Command("go", "clean", "-modcache").Run()).To(Succeed()) }) // its files are read-only
	var log strings.Builder
	ctx, v := logr.NewContext(t.Context(), logs.Lines(0, func(line string) { log.WriteString(line) })), version.MustParseGeneric("1.36.2")

	g.Expect(finder(g, "").getCompanion(ctx, Scheduler, v, "darwin")).Error().To(MatchError(ContainSubstring("STEADYENV_OFFLINE is set, and the modules are not at hand")))
	t.Setenv("STEADYENV_OFFLINE", "0")
	built, err := finder(g, "").getCompanion(ctx, Scheduler, v, "darwin")
	g.Expect(err).To(Succeed())
	g.Expect(Version(ctx, built.Path)).To(Equal(v))
	g.Expect(log.String()).To(And(ContainSubstring("publishes no kube-scheduler for darwin"), ContainSubstring("minutes")))

	g.Expect(finder(g, "").getCompanion(ctx, Scheduler, version.MustParseGeneric("1.99.0"), "darwin")).Error().
		To(MatchError(ContainSubstring("switching to go >= 1.99.0")), "it asks for the Go that Kubernetes needs")

	t.Setenv("STEADYENV_OFFLINE", "1")
	g.Expect(finder(g, "").getCompanion(ctx, ControllerManager, v, "darwin")).To(HaveField("From", "a build"), "the modules are at hand now")
}
