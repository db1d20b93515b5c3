package binaries

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/filelock"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

// Install gets all binaries that a suite can need, and returns them by name.
// With fromSource it builds those that are missing, and downloads only Go modules.
func (f *Finder) Install(ctx context.Context, fromSource bool) (map[string]Binary, error) {
	f.fromSource = fromSource
	set, err := f.findOrGet(ctx)
	if err != nil {
		return nil, err
	}
	all := map[string]Binary{APIServer: set.APIServer, Etcd: set.Etcd}
	if set.Kubectl.Path != "" {
		all[Kubectl] = set.Kubectl
	}
	for _, name := range []string{ControllerManager, Scheduler} {
		if all[name], err = f.FindCompanion(ctx, name, set.APIServer); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// getServers downloads or builds the control plane's binaries, unless another process has done so meanwhile.
func (f *Finder) getServers(ctx context.Context) (set Set, err error) {
	home, from, get := f.downloadDir(), "download", f.downloadEnvtest
	if f.fromSource {
		from, get = "a build", f.buildServers
	} else if err := f.noDownload(); err != nil {
		return Set{}, err
	}
	err = alone(ctx, home, "envtest", func(staging string) (err error) {
		if set, err = f.findIn(ctx, f.impliedFirst(store(home, "downloads"))); err == nil {
			return nil
		}
		v, err := get(ctx, staging)
		if err != nil {
			return err
		}
		// The API server comes last, since other processes take its presence for that of all three.
		names, dir := []string{Kubectl, Etcd, APIServer}, versionDir(home, v)
		if !exists(executable(staging, Kubectl)) {
			names = names[1:]
		}
		if err := publish(staging, dir, names...); err != nil {
			return fmt.Errorf("installing version %s: %w", v, err)
		}
		set, err = f.findIn(ctx, []place{{dir: dir, from: from, version: v}})
		return err
	})
	return set, err
}

func (f *Finder) buildServers(ctx context.Context, dir string) (*version.Version, error) {
	query := "latest"
	if v := cmp.Or(f.want, f.implied); v != nil {
		query = "v" + v.String()
	}
	return builder{dir, f.settings.Offline}.build(ctx, "--build was given", query, Kubectl, Etcd, APIServer)
}

// getCompanion downloads a binary, or builds what cannot be downloaded.
func (f *Finder) getCompanion(ctx context.Context, name string, v *version.Version, goos string) (Binary, error) {
	if f.LookOnly != nil {
		return Binary{}, fmt.Errorf("download or build: %w", f.LookOnly)
	}
	if unstamped(v) {
		return Binary{}, errors.New("download or build: not tried, because the API server does not tell its version")
	}
	home := f.ownDir()
	dir := versionDir(home, v)
	got := Binary{executable(dir, name), "download"}
	err := alone(ctx, home, name+"-"+v.String(), func(staging string) error {
		if exists(got.Path) {
			return nil
		}
		why := errors.New("--build was given")
		if !f.fromSource {
			why = f.downloadCompanion(ctx, name, v, goos, staging)
		}
		if errors.Is(why, errChecksum) || ctx.Err() != nil {
			return fmt.Errorf("download: %w", poll.WithCause(ctx, why))
		}
		if why != nil {
			got.From = "a build"
			if _, err := (builder{staging, f.settings.Offline}).build(ctx, "download: "+why.Error(), "v"+v.String(), name); err != nil {
				return fmt.Errorf("download: %w\n  build: %w", why, err)
			}
		}
		return publish(staging, dir, name)
	})
	if err != nil {
		return Binary{}, err
	}
	return got, nil
}

// alone calls do with an empty directory. Only one process at a time does so for each name.
func alone(ctx context.Context, store, name string, do func(staging string) error) error {
	if err := os.MkdirAll(store, 0o700); err != nil {
		return err
	}
	ctx, cancel := poll.ByDefault(ctx, buildLimit)
	defer cancel()
	unlock, err := filelock.Acquire(ctx, []string{filepath.Join(store, "."+name+".lock")}, func() {
		logs.Info(ctx, "waiting for another process, which is downloading or building "+name)
	})
	if err != nil {
		return fmt.Errorf("waiting for another process to get %s: %w", name, err)
	}
	defer unlock()
	staging, err := filepath.Abs(filepath.Join(store, "."+name+".partial"))
	if err := errors.Join(err, os.RemoveAll(staging), os.Mkdir(staging, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	return do(staging)
}

// publish moves finished binaries into their version's directory, in the order given.
func publish(staging, dir string, names ...string) error {
	for _, name := range names {
		if !exists(executable(staging, name)) {
			return fmt.Errorf("it has no %s", name)
		}
	}
	err := os.MkdirAll(dir, 0o700)
	for _, name := range names {
		err = errors.Join(err, os.Rename(executable(staging, name), executable(dir, name)))
	}
	return err
}

// CopyTo puts a copy of the binary into dir under the given name, and returns the copy.
func (b Binary) CopyTo(dir, name string) (Binary, error) {
	content, err := os.ReadFile(b.Path)
	if err != nil {
		return Binary{}, err
	}
	b.Path = executable(dir, name)
	return b, errors.Join(os.MkdirAll(dir, 0o755), workdir.WriteFile(b.Path, content, 0o755))
}
