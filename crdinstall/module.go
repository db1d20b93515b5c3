package crdinstall

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/child"
)

// Module reads a directory of a Go module, at the version or replacement that
// the go.mod of the working directory selects. It runs the go command.
//
// `go mod vendor` copies only directories with imported packages. Under
// vendoring, Module uses the vendored directory if there is one, and
// otherwise the module cache.
func Module(module, dir string) Source {
	return sourceFunc(func(ctx context.Context, optional bool) ([]CRD, error) {
		path, err := moduleDir(ctx, module, filepath.Join(".", filepath.FromSlash(dir)))
		if err != nil {
			return nil, fmt.Errorf("CRDs of module %s: %w", module, err)
		}
		return Paths(path).load(ctx, optional)
	})
}

type moduleInfo struct {
	Path, Version, Dir string
	Replace            *moduleInfo
}

func moduleDir(ctx context.Context, module, dir string) (string, error) {
	if !filepath.IsLocal(dir) {
		return "", fmt.Errorf("%s is outside the module", dir)
	}
	if module == "" || module == "all" || strings.Contains(module, "@") || strings.Contains(module, "...") {
		return "", fmt.Errorf("%q is not a module path; go.mod selects the version", module)
	}
	ctx, cancel := poll.ByDefault(ctx, 5*time.Minute)
	defer cancel()
	var info moduleInfo
	if err := goJSON(ctx, &info, "list", "-m", "-json", "--", module); err != nil {
		return "", fmt.Errorf("%w; go.mod must require it, and `go mod tidy` keeps it only if one of its packages is imported", err)
	}
	if info.Replace != nil {
		info = *info.Replace
	}
	var env struct{ GOMOD string }
	if err := goJSON(ctx, &env, "env", "-json", "GOMOD"); err != nil {
		return "", err
	}
	vendor := filepath.Join(filepath.Dir(env.GOMOD), "vendor")
	if info.Dir != "" && !strings.HasPrefix(info.Dir, vendor+string(filepath.Separator)) {
		return filepath.Join(info.Dir, dir), nil
	}
	vendored := filepath.Join(vendor, filepath.FromSlash(module), dir)
	if _, err := os.Stat(vendored); err == nil {
		return vendored, nil
	}
	if err := goJSON(ctx, &info, "mod", "download", "-json", "--", info.Path+"@"+info.Version); err != nil {
		return "", fmt.Errorf("%s is neither in vendor/ nor in the module cache: run `go mod download %s`, "+
			"or import a package in that directory so that `go mod vendor` copies it: %w", dir, module, err)
	}
	return filepath.Join(info.Dir, dir), nil
}

func goJSON(ctx context.Context, into any, args ...string) error {
	s, err := settings.From(ctx)
	if err != nil {
		return err
	}
	cmd := exec.Command("go", args...)
	if s.Offline {
		cmd.Env = append(cmd.Environ(), "GOPROXY=off")
	}
	out, err := child.Output(ctx, cmd)
	if err != nil {
		return fmt.Errorf("go %s: %w%s", strings.Join(args, " "), err, bytes.TrimSpace(out))
	}
	return json.Unmarshal(out, into)
}
