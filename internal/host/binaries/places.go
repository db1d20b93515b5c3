package binaries

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

const platform = runtime.GOOS + "-" + runtime.GOARCH

// place is a directory to look in. A store's directories tell their version.
type place struct {
	dir, from string
	version   *version.Version
}

// places lists the project's own directories before the machine's, so that
// `go test` runs the server that the project's `make test` does.
func (f *Finder) places() []place {
	if f.env.DownloadBinaryAssets && f.noDownload() == nil {
		return f.impliedFirst(store(f.downloadDir(), "downloads"))
	}
	places := []place{{dir: f.settings.Assets, from: "KUBEBUILDER_ASSETS"}}
	if dir := f.env.BinaryAssetsDirectory; dir != "" {
		places = append(places, f.impliedFirst(store(dir, "Env.BinaryAssetsDirectory"))...)
	}
	for _, root := range projectRoots() {
		places = append(places, f.impliedFirst(store(filepath.Join(root, "bin", "k8s"), "the project's bin/k8s"))...)
	}
	var machine []place
	if dir, err := envtest.SetupEnvtestDefaultBinaryAssetsDirectory(); err == nil {
		machine = store(dir, "setup-envtest's store")
	}
	machine = append(machine, place{from: "PATH"}, place{dir: "/usr/local/kubebuilder/bin", from: "envtest's default"})
	return append(places, f.impliedFirst(append(machine, store(f.downloadDir(), "downloads")...))...)
}

func (f *Finder) impliedFirst(places []place) []place {
	other := func(p place) bool { return f.implied == nil || p.version == nil || !satisfies(p.version, f.implied) }
	return append(slices.DeleteFunc(slices.Clone(places), other), slices.DeleteFunc(places, func(p place) bool { return !other(p) })...)
}

// store returns dir and its directories named VERSION-OS-ARCH, newest first.
func store(dir, from string) []place {
	entries, _ := os.ReadDir(dir) // a missing store is listed as tried
	var places []place
	for _, entry := range entries {
		text, ok := strings.CutSuffix(entry.Name(), "-"+platform)
		if v, err := parseVersion(text); ok && err == nil {
			places = append(places, place{filepath.Join(dir, entry.Name()), from, v})
		}
	}
	slices.SortFunc(places, func(a, b place) int { return newestFirst(a.version, b.version) })
	return append([]place{{dir: dir, from: from}}, places...)
}

// projectRoots returns the directories with a go.mod, from the working directory up, or else the working directory.
func projectRoots() (roots []string) {
	dir, _ := filepath.Abs(".") // it is empty if the working directory is gone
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

// downloadDir is where envtest releases go.
func (f *Finder) downloadDir() string {
	if f.env.DownloadBinaryAssets && f.env.BinaryAssetsDirectory != "" {
		return f.env.BinaryAssetsDirectory
	}
	return f.ownDir()
}

// ownDir returns the directory for our own downloads and builds. It is in the cache, or in the shared temporary directory if the cache
// is off or cannot be written. No other tool reads it, so a version there may be incomplete.
func (f *Finder) ownDir() string {
	if f.settings.CacheDir != "" {
		if dir := filepath.Join(f.settings.CacheDir, "bin"); exists(dir) || canCreate(dir) {
			return dir
		}
	}
	dir, _ := workdir.Shared() // if this fails, so does the cluster's start, whose error says why
	return filepath.Join(dir, "bin")
}

// canCreate reports whether dir could be made, and leaves nothing behind.
func canCreate(dir string) bool {
	for !exists(dir) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return workdir.CheckWritable(dir) == nil
}

func versionDir(store string, v *version.Version) string {
	return filepath.Join(store, v.String()+"-"+platform)
}
