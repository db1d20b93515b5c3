// Package binaries finds the Kubernetes binaries, and downloads those that are missing.
package binaries

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/settings"
)

// The binaries' names.
const (
	APIServer         = "kube-apiserver"
	Etcd              = "etcd"
	Kubectl           = "kubectl"
	ControllerManager = "kube-controller-manager"
)

// Binary is an executable and how it was found.
type Binary struct{ Path, From string }

// Set is what a control plane runs. Kubectl may be missing.
type Set struct{ APIServer, Etcd, Kubectl Binary }

// Finder looks for binaries on behalf of one environment.
type Finder struct {
	// NoDownload, if set, is why nothing is downloaded.
	NoDownload error

	env      *envtest.Environment
	settings settings.Settings
	want     *version.Version // nil for any
}

// NewFinder returns a finder for the first Kubernetes version given by
// chosen, env or the settings.
func NewFinder(env *envtest.Environment, s settings.Settings, chosen string) (*Finder, error) {
	f := &Finder{env: env, settings: s}
	if s.Offline {
		f.NoDownload = errors.New("not tried, because STEADYENV_OFFLINE is set")
	}
	if text := cmp.Or(chosen, env.DownloadBinaryAssetsVersion, s.KubernetesVersion); text != "" {
		var err error
		if f.want, err = version.ParseGeneric(text); err != nil {
			return nil, fmt.Errorf("the Kubernetes version %q must look like 1.34 or 1.34.3: %w", text, err)
		}
	}
	return f, nil
}

// place is a directory to look in. A store's directories tell their version.
type place struct {
	dir, from string
	version   *version.Version
}

// notFound lists what a search tried.
type notFound struct {
	name  string
	tried []string
}

func (e *notFound) Error() string {
	return fmt.Sprintf("%s not found. Tried:\n  %s\n", e.name, strings.Join(e.tried, "\n  "))
}

// Find returns the control plane's binaries.
func (f *Finder) Find(ctx context.Context) (Set, error) {
	set, err := f.findIn(ctx, f.places())
	var missing *notFound
	if !errors.As(err, &missing) {
		return set, err
	}
	dir, failed := f.DownloadEnvtest(ctx)
	if failed == nil {
		return f.findIn(ctx, []place{{dir: dir, from: "download", version: f.want}})
	}
	wanted := ""
	if f.want != nil {
		wanted = " " + f.want.String()
	}
	return Set{}, fmt.Errorf("%w  download: %w\nTo fix it, run: go run sigs.k8s.io/controller-runtime/tools/setup-envtest@latest use%s", err, failed, wanted)
}

func (f *Finder) findIn(ctx context.Context, places []place) (set Set, err error) {
	plane := &f.env.ControlPlane
	if set.APIServer, err = search(ctx, APIServer, cmp.Or(plane.APIServer, &envtest.APIServer{}).Path, places, f.want); err != nil {
		return Set{}, err
	}
	if f.settings.Assets != "" && set.APIServer.From != "KUBEBUILDER_ASSETS" && !exists(executable(f.settings.Assets, APIServer)) {
		logs.Warn(ctx, "KUBEBUILDER_ASSETS (%s) has no %s; using %s", f.settings.Assets, APIServer, set.APIServer.Path)
	}
	if f.settings.AssetsEmpty {
		logs.Warn(ctx, "KUBEBUILDER_ASSETS is %s Using %s", settings.Absence("KUBEBUILDER_ASSETS"), set.APIServer.Path)
	}
	places = besides(set.APIServer, places)
	etcdPath := ""
	if plane.Etcd != nil {
		etcdPath = plane.Etcd.Path
	}
	if set.Etcd, err = search(ctx, Etcd, etcdPath, places, nil); err != nil {
		return Set{}, err
	}
	set.Kubectl, _ = search(ctx, Kubectl, plane.KubectlPath, places, nil) // no cluster needs it
	return set, nil
}

// FindControllerManager returns a kube-controller-manager of the API server's minor version.
func (f *Finder) FindControllerManager(ctx context.Context, apiServer Binary) (Binary, error) {
	v, err := Version(ctx, apiServer.Path)
	if err != nil {
		return Binary{}, err
	}
	found, err := search(ctx, ControllerManager, "", besides(apiServer, f.places()), version.MajorMinor(v.Major(), v.Minor()))
	var missing *notFound
	if !errors.As(err, &missing) {
		return found, err
	}
	path, failed := f.DownloadControllerManager(ctx, v, runtime.GOOS)
	if failed != nil {
		variable, _ := settings.AssetOverride(ControllerManager)
		return Binary{}, fmt.Errorf("%w  download: %w\nTo fix it, put one of version %s beside %s, or name it in %s", err, failed, v, apiServer.Path, variable)
	}
	return Binary{Path: path, From: "download"}, nil
}

// besides puts the API server's directory first, after the one that the user chose.
func besides(apiServer Binary, places []place) []place {
	at := 0
	if len(places) > 0 && places[0].from == "KUBEBUILDER_ASSETS" && apiServer.From == "Env" {
		at = 1
	}
	return slices.Insert(slices.Clone(places), at, place{dir: filepath.Dir(apiServer.Path), from: apiServer.From})
}

func search(ctx context.Context, name, explicit string, places []place, want *version.Version) (Binary, error) {
	from := "Env"
	if explicit == "" {
		from, explicit = settings.AssetOverride(name)
	}
	if explicit != "" {
		path, err := exec.LookPath(explicit)
		if err == nil {
			err = checkVersion(ctx, path, nil, want)
		}
		if err != nil {
			return Binary{}, fmt.Errorf("%s, as given by %s: %w", name, from, err)
		}
		path, err = filepath.Abs(path)
		return Binary{path, from}, err
	}
	missing := &notFound{name: name, tried: []string{from + ": " + settings.Absence(from)}}
	for _, p := range places {
		candidate := executable(p.dir, name)
		if p.from == "PATH" && p.dir == "" {
			candidate = name
		} else if p.dir == "" {
			missing.tried = append(missing.tried, p.from+": "+settings.Absence(p.from))
			continue
		}
		path, err := exec.LookPath(candidate)
		if err == nil {
			err = checkVersion(ctx, path, p.version, want)
		}
		if err == nil {
			path, err = filepath.Abs(path)
			return Binary{path, p.from}, err
		}
		if errors.Is(err, os.ErrNotExist) {
			err = fmt.Errorf("no %s", candidate)
		}
		if line := fmt.Sprintf("%s: %v", p.from, err); !slices.Contains(missing.tried, line) {
			missing.tried = append(missing.tried, line)
		}
	}
	return Binary{}, missing
}

func (f *Finder) places() []place {
	if f.env.DownloadBinaryAssets && f.NoDownload == nil {
		return store(f.downloadDir(), "downloads")
	}
	places := []place{{dir: f.settings.Assets, from: "KUBEBUILDER_ASSETS"}}
	if dir := f.env.BinaryAssetsDirectory; dir != "" {
		places = append(places, store(dir, "Env.BinaryAssetsDirectory")...)
	}
	if dir, err := envtest.SetupEnvtestDefaultBinaryAssetsDirectory(); err == nil {
		places = append(places, store(dir, "setup-envtest's store")...)
	}
	for _, root := range projectRoots() {
		places = append(places, store(filepath.Join(root, "bin", "k8s"), "the project's bin/k8s")...)
	}
	places = append(places, place{from: "PATH"}, place{dir: "/usr/local/kubebuilder/bin", from: "envtest's default"})
	return append(places, store(f.downloadDir(), "downloads")...)
}

const platform = runtime.GOOS + "-" + runtime.GOARCH

// store returns dir and its directories named VERSION-OS-ARCH, newest first.
func store(dir, from string) []place {
	entries, _ := os.ReadDir(dir) // a missing store is listed as tried
	var places []place
	for _, entry := range entries {
		text, ok := strings.CutSuffix(entry.Name(), "-"+platform)
		if v, err := version.ParseGeneric(text); ok && err == nil {
			places = append(places, place{filepath.Join(dir, entry.Name()), from, v})
		}
	}
	slices.SortFunc(places, func(a, b place) int { return slices.Compare(b.version.Components(), a.version.Components()) })
	return append([]place{{dir: dir, from: from}}, places...)
}

// projectRoots returns the directories with a go.mod, from the working directory up.
func projectRoots() []string {
	dir, err := os.Getwd()
	if err != nil {
		return nil
	}
	var roots []string
	for at := dir; at != filepath.Dir(at); at = filepath.Dir(at) {
		if exists(filepath.Join(at, "go.mod")) {
			roots = append(roots, at)
		}
	}
	if len(roots) == 0 {
		return []string{dir}
	}
	return roots
}

func executable(dir, name string) string {
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	return dir + string(filepath.Separator) + name
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
