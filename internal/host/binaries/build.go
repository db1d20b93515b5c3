package binaries

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/modfile"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/host/child"
)

const (
	buildLimit       = 3 * time.Hour
	kubernetesModule = "k8s.io/kubernetes"
	// progressEvery is the number of compiled packages between two lines of progress.
	progressEvery = 200
)

// builder compiles binaries with the user's Go, in a directory of its own. Go's
// build cache keeps each compiled package, so a build that is cut off resumes.
type builder struct {
	dir     string
	offline bool
}

// build leaves the named binaries in the builder's directory, and returns the version that the query led to.
func (b builder) build(ctx context.Context, why, query string, names ...string) (*version.Version, error) {
	v, err := b.writeModule(ctx, query)
	if err != nil {
		return nil, err
	}
	announce(ctx, fmt.Sprintf("building %s %s from source (%s). This takes 5 to 20 minutes, once; if it is cut off, the next run resumes it. "+
		"`steadyenv install` does it ahead of the tests", strings.Join(names, ", "), v, why))
	flags := "-s -w"
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		flags += fmt.Sprintf(" -X %s.gitVersion=v%s -X %[1]s.gitMajor=%[3]d -X %[1]s.gitMinor=%[4]d", pkg, v, v.Major(), v.Minor())
	}
	for _, name := range names {
		pkg := kubernetesModule + "/cmd/" + name
		if name == Etcd {
			pkg = "go.etcd.io/etcd/server/v3" // of the version that Kubernetes requires
		}
		if _, err := b.run(ctx, "build", "-v", "-mod=mod", "-trimpath", "-buildvcs=false", "-ldflags="+flags, "-o", executable(b.dir, name), pkg); err != nil {
			return nil, fmt.Errorf("building %s: %w", name, err)
		}
	}
	return v, nil
}

// announce logs a line and also writes it to the terminal, since go test shows a test's log only when the test ends.
func announce(ctx context.Context, line string) {
	logs.Warn(ctx, "%s", line)
	if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		if testing.Testing() {
			fmt.Fprintln(terminal, "steadyenv:", line)
		}
		_ = terminal.Close()
	}
}

// writeModule makes a module that requires Kubernetes. `go install` refuses that
// one, for the replace directives that lead to its staging directories.
func (b builder) writeModule(ctx context.Context, query string) (*version.Version, error) {
	goMod := filepath.Join(b.dir, "go.mod")
	if err := os.WriteFile(goMod, []byte("module build\n"), 0o600); err != nil {
		return nil, err
	}
	out, err := b.run(ctx, "mod", "download", "-json", kubernetesModule+"@"+query)
	var module struct{ Version, GoMod, Error string }
	if json.Unmarshal(out, &module) == nil && module.Error != "" {
		err = errors.Join(errors.New(module.Error), err)
	}
	if err != nil && b.offline {
		return nil, fmt.Errorf("STEADYENV_OFFLINE is set, and the modules are not at hand: %w", err)
	} else if err != nil {
		return nil, err
	}
	theirs, err := os.ReadFile(module.GoMod)
	if err != nil {
		return nil, err
	}
	file, err := modfile.Parse(module.GoMod, theirs, nil)
	if err != nil {
		return nil, err
	}
	// Our go.mod is that of Kubernetes under another name, with the published modules in place of the staging directories.
	err = errors.Join(file.AddModuleStmt("build"), file.AddRequire(kubernetesModule, module.Version))
	for _, r := range file.Replace {
		if modfile.IsDirectoryPath(r.New.Path) {
			err = errors.Join(err, file.AddReplace(r.Old.Path, "", r.Old.Path, "v0"+strings.TrimPrefix(module.Version, "v1")))
		}
	}
	if err := errors.Join(err, os.WriteFile(goMod, modfile.Format(file.Syntax), 0o600)); err != nil {
		return nil, err
	}
	return parseVersion(module.Version)
}

// run returns the go command's standard output. The command ends with this process.
func (b builder) run(ctx context.Context, args ...string) ([]byte, error) {
	cmd := exec.Command("go", args...)
	cmd.Dir = b.dir
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GO111MODULE=on", "GOFLAGS=-mod=mod", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH, "GOTMPDIR="+b.dir)
	// Kubernetes may need a newer Go than the project does, and CI often pins the project's.
	cmd.Env = append(cmd.Env, "GOTOOLCHAIN=auto")
	if b.offline {
		cmd.Env = append(cmd.Env, "GOPROXY=off", "GONOPROXY=none", "GOSUMDB=off")
	}
	out, err := child.Compile(ctx, cmd, func(packages int) {
		if packages%progressEvery == 0 {
			logs.Info(ctx, "building", "packages", packages)
		}
	})
	if err != nil {
		err = fmt.Errorf("go %s: %w", args[0], err)
	}
	return out, err
}
