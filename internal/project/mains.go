package project

import (
	"context"
	"go/build"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// mainPackage is a Go program of the repository.
type mainPackage struct {
	// dir and module are its directory and that of its go.mod, from the repository's root.
	dir, module, importPath string
	// usesClient is set if it imports a Kubernetes client, itself or through the repository's other packages.
	usesClient bool
	// controllers counts the repository's packages in it that import what a controller is built with, and their reconcilers.
	controllers int
	// sources has the text of each of the repository's packages in it, which is read when it is first needed.
	sources []func() string
	// names has what its executable is called: by go build, and by the repository's Dockerfiles and Makefiles.
	names sets.Set[string]
	image image
}

// name returns the package as `go build` takes it in the repository's root.
func (m *mainPackage) name() string { return strings.TrimSuffix("./"+m.dir, "/.") }

const maxRecipeSize = 1 << 20

// findMains returns the repository's main packages.
func findMains(ctx context.Context, r *repository) (mains []*mainPackage) {
	modules := map[string]string{".": enclosingImportPath(r.root)}
	for name, text := range r.texts(ctx, maxRecipeSize, func(base string) bool { return base == "go.mod" }) {
		modules[path.Dir(name)] = modfile.ModulePath(text)
	}
	imports, sources, seen := map[string][]string{}, map[string]func() string{}, sets.New[string]()
	for _, name := range r.files {
		dir := path.Dir(name)
		if path.Ext(name) != ".go" || isTestData(name) || seen.Has(dir) || ctx.Err() != nil {
			continue
		}
		seen.Insert(dir)
		m := &mainPackage{dir: dir, module: dir}
		for modules[m.module] == "" && m.module != "." {
			m.module = path.Dir(m.module)
		}
		m.importPath = path.Join(modules[m.module], m.inModule())
		found, _ := build.ImportDir(r.path(dir), 0) // a broken package fails when it is built
		imports[m.importPath], sources[m.importPath] = found.Imports, sync.OnceValue(func() string { return sourceIn(r.path(dir)) })
		if found.IsCommand() && modules[m.module] != "" {
			withoutVersion, _, _ := module.SplitPathVersion(m.importPath)
			m.names = sets.New(path.Base(withoutVersion), path.Base(dir))
			mains = append(mains, m)
		}
	}
	for _, m := range mains {
		for _, dependency := range sets.List(addDependencies(sets.New[string](), m.importPath, imports)) {
			m.usesClient = m.usesClient || strings.HasPrefix(dependency, "k8s.io/client-go/") || strings.HasPrefix(dependency, controllerRuntime)
			if sources[dependency] != nil {
				m.sources = append(m.sources, sources[dependency])
			}
			if controllerLibraries.HasAny(imports[dependency]...) {
				m.controllers += 1 + len(reconciler.FindAllString(sources[dependency](), -1))
			}
		}
	}
	addOutputNames(ctx, r, mains)
	addImages(ctx, r, mains)
	return mains
}

// enclosingImportPath returns the import path of a directory in a module, or "".
func enclosingImportPath(dir string) string {
	if text, err := os.ReadFile(filepath.Join(dir, "go.mod")); err == nil || dir == filepath.Dir(dir) {
		return modfile.ModulePath(text)
	}
	if parent := enclosingImportPath(filepath.Dir(dir)); parent != "" {
		return parent + "/" + filepath.Base(dir)
	}
	return ""
}

// inModule returns the package as `go build` takes it in its module's root.
func (m *mainPackage) inModule() string {
	return strings.TrimSuffix("./"+strings.TrimPrefix(m.dir+"/", m.module+"/"), "/")
}

const controllerRuntime = "sigs.k8s.io/controller-runtime"

var controllerLibraries = sets.New(
	"k8s.io/client-go/util/workqueue", "k8s.io/client-go/tools/leaderelection",
	controllerRuntime, controllerRuntime+"/pkg/manager", controllerRuntime+"/pkg/reconcile", controllerRuntime+"/pkg/controller",
)

// reconciler matches the declaration of one, and the call by which kubebuilder's layout starts one.
var reconciler = regexp.MustCompile(`\) Reconcile\(|\.SetupWithManager\(`)

// addDependencies adds a package to a set, with all that it imports, itself or through the repository's other packages.
func addDependencies(to sets.Set[string], importPath string, imports map[string][]string) sets.Set[string] {
	if !to.Has(importPath) {
		to.Insert(importPath)
		for _, next := range imports[importPath] {
			addDependencies(to, next, imports)
		}
	}
	return to
}

// goBuild matches a command that builds to a named file, up to its last word.
var goBuild = regexp.MustCompile(`(?i)build[^\n;&]*\s-o[ =]+(\S+)(?:[^\n;&]*[ \t]([^\s;&]+))?`)

// addOutputNames reads the commands `go build -o NAME PACKAGE` of Dockerfiles and Makefiles.
func addOutputNames(ctx context.Context, r *repository, mains []*mainPackage) {
	isRecipe := func(base string) bool { return isDockerfile(base) || base == "Makefile" || path.Ext(base) == ".mk" }
	for file, text := range r.texts(ctx, maxRecipeSize, isRecipe) {
		for _, match := range goBuild.FindAllStringSubmatch(continuation.ReplaceAllString(string(text), " "), -1) {
			name, _, _ := strings.Cut(path.Base(match[1]), "$")
			target := path.Clean(strings.Trim(match[2], `"'`))
			if path.Ext(target) == ".go" {
				target = path.Dir(target)
			}
			// A recipe is run in its own directory or in the root.
			for _, dir := range []string{path.Join(path.Dir(file), target), target} {
				if i := slices.IndexFunc(mains, func(m *mainPackage) bool { return m.dir == dir || m.importPath == dir }); i >= 0 {
					mains[i].names.Insert(strings.Trim(name, `"'_-.`)).Delete("")
					break
				}
			}
		}
	}
}

// sourcesOf returns the programs that a container may run, by the first of its names that any of them has.
func sourcesOf(c *corev1.Container, mains []*mainPackage) []*mainPackage {
	imageName, _, _ := strings.Cut(path.Base(strings.Split(c.Image, "@")[0]), ":")
	var names []string
	for i, word := range c.Command {
		if i == 0 || path.IsAbs(word) {
			names = append(names, path.Base(word))
		}
	}
	names = append(names, imageName, c.Name)
	// An image is often named after the project and then the program.
	for _, rest, ok := strings.Cut(imageName, "-"); ok; _, rest, ok = strings.Cut(rest, "-") {
		names = append(names, rest)
	}
	if found := those(mains, func(m *mainPackage) bool { return c.Image == "ko://"+m.importPath }); len(found) > 0 {
		return found
	}
	for _, name := range names {
		if found := those(mains, func(m *mainPackage) bool { return m.usesClient && m.names.Has(name) }); len(found) > 0 {
			return found
		}
	}
	return nil
}

var flagName = regexp.MustCompile(`^--?(\w[\w.-]{2,})`)

// countFlags returns how many of a container's flags the program's own source has as a string.
func (m *mainPackage) countFlags(c *corev1.Container) int {
	known := sets.New[string]()
	for _, source := range m.sources {
		for _, arg := range c.Args {
			if flag := flagName.FindStringSubmatch(arg); flag != nil && strings.Contains(source(), strconv.Quote(flag[1])) {
				known.Insert(flag[1])
			}
		}
	}
	return len(known)
}

// byFlags returns the chosen programs, unless those have none of a container's flags and others, with more controllers, have several.
// A project's name is often that of its image, and also that of its command-line tool.
func byFlags(c *corev1.Container, chosen, mains []*mainPackage) []*mainPackage {
	if len(chosen) == 0 || slices.ContainsFunc(chosen, func(m *mainPackage) bool { return m.countFlags(c) > 0 }) {
		return chosen
	}
	if better := those(mains, func(m *mainPackage) bool { return m.controllers > chosen[0].controllers && m.countFlags(c) > 1 }); len(better) > 0 {
		return better
	}
	return chosen
}

// inModuleOf returns the programs of the innermost module that has both a path and one of them. Without such a module it returns all.
func inModuleOf(name string, mains []*mainPackage) []*mainPackage {
	for dir := path.Clean(name); !path.IsAbs(dir); dir = path.Dir(dir) {
		if found := those(mains, func(m *mainPackage) bool { return m.module == dir }); len(found) > 0 {
			return found
		} else if dir == "." {
			break
		}
	}
	return mains
}

// those returns the items that match.
func those[T any](items []T, matches func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !matches(item) })
}
