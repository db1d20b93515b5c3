package crdinstall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"runtime"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/api/schemas"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
)

// Source is a place that CRDs are read from. It is read anew by each [Load].
type Source interface {
	load(ctx context.Context, optional bool) ([]CRD, error)
}

type sourceFunc func(ctx context.Context, optional bool) ([]CRD, error)

func (f sourceFunc) load(ctx context.Context, optional bool) ([]CRD, error) { return f(ctx, optional) }

// Paths reads files, or the .yaml, .yml and .json files directly in
// directories. A directory whose kustomization has patches, or draws on other
// directories, gives what `kubectl kustomize` gives. A path that is missing or has no CRD is an error.
func Paths(paths ...string) Source { return places(paths, manifest.InPath) }

// FS reads the files and directories of fsys that match the patterns of
// [fs.Glob]; with no pattern, its root. A pattern that yields no CRD is an error.
func FS(fsys fs.FS, patterns ...string) Source {
	if len(patterns) == 0 {
		patterns = []string{"."}
	}
	return places(patterns, func(pattern string) ([]manifest.File, error) {
		if fsys == nil {
			return nil, errors.New("the file system is nil")
		}
		pattern = path.Clean(pattern)
		matches, err := fs.Glob(fsys, pattern)
		if err != nil {
			return nil, err
		}
		if len(matches) == 0 {
			return nil, fs.ErrNotExist
		}
		var files []manifest.File
		for _, match := range matches {
			found, err := manifest.InFS(fsys, match)
			if err != nil {
				return nil, err
			}
			// A wildcard also catches the README beside the CRDs.
			files = append(files, slices.DeleteFunc(found, func(f manifest.File) bool {
				return f.Name == match && match != pattern && !manifest.IsManifestName(path.Base(f.Name))
			})...)
		}
		return files, nil
	})
}

// Objects takes CRDs built in Go. They are copied, never changed.
func Objects(crds ...*apiextensionsv1.CustomResourceDefinition) Source {
	return sourceFunc(func(context.Context, bool) (_ []CRD, err error) {
		out := make([]CRD, len(crds))
		for i, crd := range crds {
			origin := fmt.Sprintf("Go object %d", i+1)
			if crd == nil {
				return nil, fmt.Errorf("%s: the CRD is nil", origin)
			}
			if out[i], err = ready(crd.DeepCopy(), origin); err != nil {
				return nil, err
			}
		}
		return out, nil
	})
}

// Without leaves the named CRDs ("rayjobs.ray.io") out of a source. A name
// that the source does not have is an error.
func Without(source Source, names ...string) Source {
	return sourceFunc(func(ctx context.Context, optional bool) ([]CRD, error) {
		crds, err := loadSource(ctx, source, optional)
		if err != nil {
			return nil, err
		}
		var have []string
		for _, crd := range crds {
			have = append(have, crd.Object.Name)
		}
		for _, name := range names {
			if !slices.Contains(have, name) {
				return nil, fmt.Errorf("cannot leave out %q: the source has only %q", name, have)
			}
		}
		return slices.DeleteFunc(crds, func(crd CRD) bool { return slices.Contains(names, crd.Object.Name) }), nil
	})
}

// Optional makes a source's missing or empty paths warnings instead of errors.
func Optional(source Source) Source {
	return sourceFunc(func(ctx context.Context, _ bool) ([]CRD, error) { return loadSource(ctx, source, true) })
}

func loadSource(ctx context.Context, source Source, optional bool) ([]CRD, error) {
	if source == nil {
		return nil, errors.New("a CRD source is nil")
	}
	return source.load(ctx, optional)
}

var errNoCRD = errors.New("no CRD found (subdirectories are not read)")

// places is a source that expects CRDs in each of the named places.
func places(names []string, list func(string) ([]manifest.File, error)) Source {
	return sourceFunc(func(ctx context.Context, optional bool) ([]CRD, error) {
		var all []CRD
		for _, name := range names {
			files, err := list(name)
			if err == nil {
				var crds []CRD
				if crds, err = readFiles(ctx, files); err != nil {
					return nil, err
				}
				all = append(all, crds...)
				if len(crds) > 0 {
					continue
				}
				err = errNoCRD
			}
			if !optional || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errNoCRD) {
				return nil, fmt.Errorf("CRD path %s: %w", name, err)
			}
			logs.Warn(ctx, "CRD path %s: %v", name, err)
		}
		return all, nil
	})
}

func readFiles(ctx context.Context, files []manifest.File) ([]CRD, error) {
	crds, errs := make([][]CRD, len(files)), make([]error, len(files))
	// Errors wait until all are read, so that the one reported is always the first file's.
	err := catch.Each(ctx, runtime.GOMAXPROCS(0), files, func(ctx context.Context, file manifest.File) error {
		if ctx.Err() == nil {
			i := slices.IndexFunc(files, func(f manifest.File) bool { return f.Name == file.Name })
			crds[i], errs[i] = readFile(ctx, file)
		}
		return context.Cause(ctx)
	})
	return slices.Concat(crds...), cmp.Or(err, cmp.Or(errs...))
}

// CRD is a definition that is ready to install.
type CRD struct {
	// Object is the definition, without what a server has added to it.
	Object *apiextensionsv1.CustomResourceDefinition
	Origin string // where it was read, for messages
}

// Load reads the sources in order, and a directory's files by name. CRDs of one
// name must have the same spec, and the last given stands for them all.
// A file may be up to 64 MiB.
func Load(ctx context.Context, sources ...Source) ([]CRD, error) {
	var crds []CRD
	position := map[string]int{}
	for _, source := range sources {
		found, err := loadSource(ctx, source, false)
		if err != nil {
			return nil, err
		}
		for _, crd := range found {
			i, duplicate := position[crd.Object.Name]
			if !duplicate {
				position[crd.Object.Name] = len(crds)
				crds = append(crds, crd)
				continue
			}
			first, firstErr := schemas.Unpack(crds[i].Object)
			second, secondErr := schemas.Unpack(crd.Object)
			if err := cmp.Or(firstErr, secondErr); err != nil {
				return nil, err
			}
			if !equality.Semantic.DeepEqual(defaulted(first).Spec, defaulted(second).Spec) {
				return nil, fmt.Errorf("CRD %s differs between %s and %s; name only one of the files, or leave it out of one source with crdinstall.Without",
					crd.Object.Name, crds[i].Origin, crd.Origin)
			}
			crds[i] = crd
		}
	}
	return crds, nil
}

// defaulted returns a copy of a CRD as the server would store it.
func defaulted(crd *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
	crd = crd.DeepCopy()
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(crd)
	return crd
}
