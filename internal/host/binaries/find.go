// Package binaries finds the Kubernetes binaries, and downloads or builds those that are missing.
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

	"github.com/steadyenv/steadyenv/internal/base/settings"
)

// The binaries' names.
const (
	APIServer         = "kube-apiserver"
	Etcd              = "etcd"
	Kubectl           = "kubectl"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
)

// Binary is an executable and how it was found.
type Binary struct{ Path, From string }

// Set is what a control plane runs. Kubectl may be missing.
type Set struct{ APIServer, Etcd, Kubectl Binary }

// Finder looks for binaries on behalf of one environment.
type Finder struct {
	// LookOnly, if set, is why nothing is downloaded or built.
	LookOnly error

	env        *envtest.Environment
	settings   settings.Settings
	fromSource bool             // nothing is downloaded but Go modules
	want       *version.Version // nil for any
	implied    *version.Version // preferred if want is nil
}

// NewFinder returns a finder for the first Kubernetes version given by
// chosen, env or the settings.
func NewFinder(env *envtest.Environment, s settings.Settings, chosen string) (_ *Finder, err error) {
	f := &Finder{env: env, settings: s}
	text := cmp.Or(chosen, env.DownloadBinaryAssetsVersion, s.KubernetesVersion)
	if text == "" {
		f.implied = impliedVersion()
		return f, nil
	}
	if f.want, err = parseVersion(text); err != nil {
		return nil, fmt.Errorf("the Kubernetes version %q must look like 1.36 or 1.36.2: %w", text, err)
	}
	if err := CheckSupported(text); err != nil {
		return nil, err
	}
	return f, nil
}

// noDownload returns why nothing may be downloaded, or nil.
func (f *Finder) noDownload() error {
	if f.settings.Offline {
		return errors.New("not tried, because STEADYENV_OFFLINE is set")
	}
	return f.LookOnly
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
	if err := f.checkAssets(); err != nil {
		return Set{}, err
	}
	return f.findOrGet(ctx)
}

// checkAssets refuses a KUBEBUILDER_ASSETS that leads nowhere, if it is what chooses
// the version. The tests would otherwise pass on a server that nobody asked for.
func (f *Finder) checkAssets() error {
	_, override := settings.AssetOverride(APIServer)
	if f.want != nil || f.env.DownloadBinaryAssets || override != "" || cmp.Or(f.env.ControlPlane.APIServer, &envtest.APIServer{}).Path != "" {
		return nil
	}
	const cure = "Unset it to have steadyenv find or download the binaries"
	if dir := f.settings.Assets; dir != "" && !exists(executable(dir, APIServer)) {
		return fmt.Errorf("KUBEBUILDER_ASSETS (%s) has no %s. %s", dir, APIServer, cure)
	}
	// envtest takes the one on PATH if the variable is empty.
	if _, err := exec.LookPath(APIServer); err != nil && f.settings.AssetsEmpty {
		return fmt.Errorf("KUBEBUILDER_ASSETS is %s %s", settings.Absence("KUBEBUILDER_ASSETS"), cure)
	}
	return nil
}

func (f *Finder) findOrGet(ctx context.Context) (Set, error) {
	set, err := f.findIn(ctx, f.places())
	if !errors.As(err, new(*notFound)) {
		return set, err
	}
	set, failed := f.getServers(ctx)
	if failed == nil || f.fromSource {
		return set, failed
	}
	command := "go run github.com/steadyenv/steadyenv/cmd/steadyenv@latest install"
	if f.want != nil {
		command += " " + f.want.String()
	}
	return Set{}, fmt.Errorf("%w  download: %w\nTo fix it, run: %s\nAdd --build if your network reaches only a Go proxy", err, failed, command)
}

func (f *Finder) findIn(ctx context.Context, places []place) (set Set, err error) {
	plane := &f.env.ControlPlane
	if set.APIServer, err = search(ctx, APIServer, cmp.Or(plane.APIServer, &envtest.APIServer{}).Path, places, f.want); err != nil {
		return Set{}, err
	}
	places = besides(set.APIServer, places)
	if set.Etcd, err = search(ctx, Etcd, cmp.Or(plane.Etcd, &envtest.Etcd{}).Path, places, nil); err != nil {
		return Set{}, err
	}
	set.Kubectl, _ = search(ctx, Kubectl, plane.KubectlPath, places, nil) // only kustomizations need it
	return set, nil
}

// FindKubectl looks for a kubectl alone, for a cluster whose servers are not ours. Its Path is "" if there is none.
func (f *Finder) FindKubectl(ctx context.Context) Binary {
	kubectl, _ := search(ctx, Kubectl, f.env.ControlPlane.KubectlPath, f.places(), nil)
	return kubectl
}

// FindCompanion returns the [ControllerManager] or the [Scheduler] of the API server's minor version.
func (f *Finder) FindCompanion(ctx context.Context, name string, apiServer Binary) (Binary, error) {
	v, err := Version(ctx, apiServer.Path)
	if err != nil {
		return Binary{}, err
	}
	minor := version.MajorMinor(v.Major(), v.Minor())
	if unstamped(v) {
		minor = nil
	}
	found, err := search(ctx, name, "", besides(apiServer, slices.Concat(f.places(), store(f.ownDir(), "downloads"))), minor)
	if !errors.As(err, new(*notFound)) {
		return found, err
	}
	found, failed := f.getCompanion(ctx, name, v, runtime.GOOS)
	if failed != nil {
		variable, _ := settings.AssetOverride(name)
		return Binary{}, fmt.Errorf("%w  %w\nTo fix it, run `steadyenv install %s`, put one of that version beside %s, or name it in %s", err, failed, v, apiServer.Path, variable)
	}
	return found, nil
}

// besides returns the places with the API server's directory first. If the Env names the API server, KUBEBUILDER_ASSETS stays ahead of
// that.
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
		path, err := locate(ctx, name, explicit, nil, want)
		if err != nil {
			return Binary{}, fmt.Errorf("%s, as given by %s: %w", name, from, err)
		}
		return Binary{path, from}, nil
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
		path, err := locate(ctx, name, candidate, p.version, want)
		if err == nil {
			return Binary{path, p.from}, nil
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
