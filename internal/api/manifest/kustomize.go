package manifest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

// kustomization has the fields that change objects, or that name other files.
type kustomization struct {
	file string
	// changesObjects is set if it has any field besides its list of resources, such as a namespace or a generator.
	changesObjects bool

	Resources, Bases, Components           []string
	PatchesStrategicMerge, Transformers    []string
	Patches, PatchesJSON6902, Replacements []struct{ Path, Patch string }
	Configurations, CRDs, Generators       []string
}

// KustomizationNames has the names of the file that makes a directory a kustomization.
var KustomizationNames = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}

// kustomizationIn returns nil if dir has none.
func kustomizationIn(fsys fs.FS, dir string) (*kustomization, error) {
	for _, name := range KustomizationNames {
		k := &kustomization{file: path.Join(dir, name)}
		if _, err := fs.Stat(fsys, k.file); err != nil {
			continue
		}
		data, err := readFile(fsys, k.file)
		if err != nil {
			return nil, err
		}
		documents, err := Parse(data)
		var fields map[string]any
		if err == nil && len(documents) > 0 {
			err = cmp.Or(json.Unmarshal(documents[0].JSON, k), json.Unmarshal(documents[0].JSON, &fields))
		}
		for name, value := range fields {
			k.changesObjects = k.changesObjects || value != nil && !slices.Contains([]string{"apiVersion", "kind", "resources"}, name)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", k.file, err)
		}
		return k, nil
	}
	return nil, nil
}

// onlyListsFiles reports whether the objects are those in the directory's own files, with no patch.
func (k *kustomization) onlyListsFiles() bool {
	edits := len(k.Patches) + len(k.PatchesJSON6902) + len(k.PatchesStrategicMerge) + len(k.Replacements) + len(k.Transformers)
	return edits+len(k.Bases)+len(k.Components) == 0 && !slices.ContainsFunc(k.Resources, func(name string) bool {
		return path.Dir(name) != "." || !IsManifestName(path.Base(name))
	})
}

// leavesOut reports whether it lists resources, and the named file is not among them.
func (k *kustomization) leavesOut(base string) bool {
	return len(k.Resources) > 0 && !slices.ContainsFunc(k.Resources, func(name string) bool { return path.Clean(name) == base })
}

// check refuses what kustomize would look for on the network, and aliases that would exhaust its memory.
// It also checks the kustomizations that this one draws on.
func (k *kustomization) check(fsys fs.FS, seen sets.Set[string]) error {
	if seen.Has(k.file) {
		return nil
	}
	seen.Insert(k.file)
	names := slices.Concat(k.Resources, k.Bases, k.Components, k.PatchesStrategicMerge, k.Transformers, k.Configurations, k.CRDs, k.Generators)
	for _, patch := range slices.Concat(k.Patches, k.PatchesJSON6902, k.Replacements) {
		names = append(names, patch.Path, patch.Patch)
	}
	for _, name := range names {
		if err := k.checkEntry(fsys, name, seen); err != nil {
			return err
		}
	}
	return nil
}

// checkEntry checks a file, a directory, or a text that is written in place.
func (k *kustomization) checkEntry(fsys fs.FS, entry string, seen sets.Set[string]) error {
	if entry == "" || strings.ContainsAny(entry, "\n{[") {
		return checkAliases([]byte(entry))
	}
	full := entry
	if !filepath.IsAbs(entry) {
		full = path.Join(path.Dir(k.file), entry)
	}
	info, err := fs.Stat(fsys, full)
	if err != nil {
		return fmt.Errorf("%s names %s, which is not on this machine, and nothing remote is fetched", k.file, entry)
	}
	if info.IsDir() {
		base, err := kustomizationIn(fsys, full)
		if base == nil {
			return err
		}
		return base.check(fsys, seen)
	}
	data, err := readFile(fsys, full)
	if err := checkAliases(data); err != nil {
		return fmt.Errorf("%s: %w", full, err)
	}
	return err
}

type kubectlKey struct{}

// WithKubectl returns a context in which kustomizations are built by the kubectl whose path find returns. find is
// called only if one is needed. For "", it is the one in TEST_ASSET_KUBECTL, in KUBEBUILDER_ASSETS or on PATH.
func WithKubectl(ctx context.Context, find func() string) context.Context {
	return context.WithValue(ctx, kubectlKey{}, find)
}

// findKubectl returns the path of the kubectl that builds kustomizations. It does not use package binaries, which would bring envtest
// and its -kubeconfig flag into crdinstall.
func findKubectl(ctx context.Context) (string, error) {
	var given string
	if find, ok := ctx.Value(kubectlKey{}).(func() string); ok {
		given = find()
	}
	_, override := settings.AssetOverride("kubectl")
	s, _ := settings.From(ctx) // Assets is valid even if another variable is not
	for _, name := range []string{given, override, filepath.Join(s.Assets, "kubectl"), "kubectl"} {
		if found, err := exec.LookPath(name); err == nil {
			return filepath.Abs(found)
		}
	}
	return "", errors.New("it needs kubectl, in TEST_ASSET_KUBECTL, in KUBEBUILDER_ASSETS or on PATH")
}

// build returns what kustomize makes of the kustomization.
func (k *kustomization) build(ctx context.Context, fsys fs.FS) (_ []byte, err error) {
	defer func() {
		if err != nil {
			// The cause is not wrapped, since a file that is missing here does not make the directory a missing path.
			err = fmt.Errorf("building %s: %s\nTo read the manifests as they are, name the files and not their directory", k.file, err.Error())
		}
	}()
	if err := k.check(fsys, sets.New[string]()); err != nil {
		return nil, err
	}
	kubectl, err := findKubectl(ctx)
	if err != nil {
		return nil, err
	}
	dir := path.Dir(k.file)
	if _, onDisk := fsys.(disk); !onDisk {
		scratch, err := workdir.New(ctx)
		if err != nil {
			return nil, err
		}
		defer func() { _ = scratch.Remove() }() // or the next start sweeps it
		sub, err := fs.Sub(fsys, dir)
		if err != nil {
			return nil, err
		}
		dir = filepath.Join(scratch.Path, "files")
		if err := os.CopyFS(dir, sub); err != nil {
			return nil, err
		}
	}
	ctx, cancel := poll.ByDefault(ctx, 3*time.Minute)
	defer cancel()
	cmd := exec.Command(kubectl, "kustomize", "--load-restrictor=LoadRestrictionsNone", ".")
	// No connection can be made to port 0, so a URL in a field that we do not know fails too.
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "HTTP_PROXY=127.0.0.1:0", "HTTPS_PROXY=127.0.0.1:0", "https_proxy=127.0.0.1:0", "NO_PROXY=", "no_proxy=")
	out, err := child.Output(ctx, cmd)
	if err != nil {
		return nil, fmt.Errorf("kubectl kustomize: %w", err)
	}
	return out, nil
}
