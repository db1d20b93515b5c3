// Package agent builds a Go operator with an agent in it, and talks to that agent while it runs.
//
// The agent is in _goroot, whose files an overlay adds to the user's own standard library, and patches.go has every
// change to existing code. A change to anything but _goroot/steadyenv/agent and wire recompiles all of an operator's dependencies.
package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
	"github.com/steadyenv/steadyenv/internal/run/agent/wire"
)

const buildLimit = time.Hour

// Source is a main package, and how to build it.
type Source struct {
	Package, Dir string
	Flags        []string
	// Progress, if set, is called as each package is compiled.
	Progress func(compiled, total int)
}

var (
	// built has a *binary for each source. building lets one build run at a time, since they compile the same packages.
	built    sync.Map
	building = poll.NewLock()
)

// binary lasts as long as this process. When that ends, the pipe closes, and a shell removes the directory.
type binary struct {
	path string
	dir  *workdir.Dir
	pipe io.Closer
}

// Build returns the path of the source's binary. It builds each source once in a process.
func Build(ctx context.Context, source Source) (_ string, err error) {
	if source.Dir, err = filepath.Abs(source.Dir); err != nil {
		return "", err
	}
	key := fmt.Sprintf("%q %q %q", source.Package, source.Dir, source.Flags)
	if _, found := built.Load(key); !found {
		if err := building.Acquire(ctx); err != nil {
			return "", err
		}
		defer building.Release()
	}
	if b, found := built.Load(key); found {
		return b.(*binary).path, nil
	}
	ctx, cancel := poll.ByDefault(ctx, buildLimit)
	defer cancel()
	b := &binary{}
	if b.dir, err = workdir.NewShort(ctx); err != nil { // not in TMPDIR, which a test may set and then remove
		return "", err
	}
	if b.path, err = (&builder{Source: source, scratch: b.dir.Path, goCommand: "go", overlay: map[string]string{}}).build(ctx); err == nil {
		_, b.pipe, err = child.StartOnPipe("steadyenv-sweeper", `trap "" INT TERM HUP; read -r _; rm -rf "$1"`, b.dir.Path)
	}
	if err != nil {
		return "", errors.Join(fmt.Errorf("building %s with the agent: %w", source.Package, err), b.dir.Remove())
	}
	built.Store(key, b)
	return b.path, nil
}

// builder makes one binary.
type builder struct {
	Source
	scratch   string
	goCommand string
	env       []string
	goEnv     struct{ GOROOT, GOMODCACHE, GOCACHE, GOMOD, GOWORK, GOFLAGS, GOVERSION string }
	// overlay has the file that stands in for each path.
	overlay map[string]string
}

// listed is a package as go list describes it.
type listed struct {
	ImportPath, Name, Dir string
	GoFiles               []string
	DepOnly               bool
	Module                struct{ Path, Version, Dir string }
}

const wayOut = "to run it without the agent, build it yourself and give it as Path, or on the command line in place of --package"

func (b *builder) build(ctx context.Context) (string, error) {
	if runtime.GOOS == "windows" {
		return "", errors.New("the agent needs Linux or macOS; " + wayOut)
	}
	packages, err := b.list(ctx)
	if err != nil {
		return "", err
	}
	output := filepath.Join(b.scratch, "bin", path.Base(packages[len(packages)-1].ImportPath))
	if err = b.writeOverlay(ctx, packages); err == nil {
		err = b.compile(ctx, output, len(packages))
	}
	if err == nil {
		err = b.prove(ctx, output)
	}
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w\nIf a plain go build works, the agent does not fit %s or a library's version; %s", err, b.goEnv.GOVERSION, wayOut)
	}
	return output, err
}

// list returns the main package after all that it imports.
func (b *builder) list(ctx context.Context) (packages []listed, err error) {
	if strings.HasPrefix(b.Package, "-") || slices.ContainsFunc(b.Flags, func(flag string) bool { return strings.Contains(flag, "-overlay") }) {
		return nil, errors.New("a package's name cannot begin with a dash, and -overlay is the agent's own flag")
	}
	settings, err := child.Output(ctx, b.command(b.goCommand, "env", "-json"))
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, wayOut)
	}
	if err := json.Unmarshal(settings, &b.goEnv); err != nil {
		return nil, err
	}
	// The first build compiles every dependency. These settings save a third of that, and the user's own flags come later, and so win.
	const quick = `-ldflags=-w -buildvcs=false '-gcflags=all=-dwarf=false -l' -gcflags=std=-dwarf=false `
	b.env = []string{"GOFLAGS=" + quick + b.goEnv.GOFLAGS, "GOGC=" + cmp.Or(os.Getenv("GOGC"), "300")}
	list := []string{"list", "-deps", "-json=ImportPath,Name,Dir,GoFiles,DepOnly,Module"}
	text, err := child.Output(ctx, b.command(b.goCommand, slices.Concat(list, b.Flags, []string{b.Package})...))
	for decoder := json.NewDecoder(bytes.NewReader(text)); err == nil && decoder.More(); {
		packages = append(packages, listed{})
		err = decoder.Decode(&packages[len(packages)-1])
	}
	named := slices.DeleteFunc(slices.Clone(packages), func(p listed) bool { return p.DepOnly })
	switch {
	case err != nil:
		return nil, err
	case len(named) != 1 || named[0].Name != "main":
		return nil, fmt.Errorf("that does not name exactly one main package in %s", b.Dir)
	case !slices.ContainsFunc(packages, func(p listed) bool { return p.ImportPath == "net/http" }):
		return nil, errors.New("it does not import net/http, as every client of Kubernetes does; " + wayOut)
	}
	return packages, nil
}

func (b *builder) compile(ctx context.Context, output string, total int) error {
	overlay := filepath.Join(b.scratch, "overlay.json")
	text, err := json.Marshal(map[string]any{"Replace": b.overlay})
	if err := cmp.Or(err, os.WriteFile(overlay, text, 0o600)); err != nil {
		return err
	}
	args := slices.Concat([]string{"build"}, b.Flags, []string{"-v", "-overlay", overlay, "-o", output, b.Package})
	_, err = child.Compile(ctx, b.command(b.goCommand, args...), func(compiled int) {
		if b.Progress != nil {
			b.Progress(min(compiled, total), total)
		}
	})
	return err
}

func (b *builder) prove(ctx context.Context, binary string) error {
	b.env = []string{wire.Variable + "=" + wire.Prove, Mounts(map[string]string{"/" + wire.Prove: b.scratch})}
	said, err := child.Output(ctx, b.command(binary))
	if err == nil && !bytes.Contains(said, []byte(wire.Proven)) {
		err = errors.New("the program has ended before the agent could start")
	}
	return err
}

// command returns a program's command in the source's directory.
func (b *builder) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = b.Dir
	cmd.Env = slices.Concat(cmd.Environ(), b.env, []string{"GOTMPDIR=" + b.scratch})
	return cmd
}
