package agent

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/host/child"
)

//go:embed all:_goroot wire/wire.go
var sources embed.FS

// writeOverlay adds the agent to the standard library, and patches the packages that it looks into.
func (b *builder) writeOverlay(ctx context.Context, packages []listed) error {
	root, err := b.outsideModuleCache(b.goEnv.GOROOT)
	if err != nil {
		return err
	}
	if root != b.goEnv.GOROOT {
		b.goCommand, b.env = filepath.Join(root, "bin", "go"), append(b.env, "GOROOT="+root, "GOTOOLCHAIN=local")
	}
	err = fs.WalkDir(sources, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := sources.ReadFile(name)
		dir := strings.TrimPrefix(path.Dir(name), "_goroot/")
		if host := hosts[path.Base(dir)]; host != "" {
			dir, text = host, bytes.Replace(text, []byte("package "+path.Base(dir)), []byte("package "+path.Base(host)), 1)
		}
		for name, host := range hosts {
			text = bytes.ReplaceAll(text, fmt.Appendf(nil, "\t%q", "steadyenv/"+name), fmt.Appendf(nil, "\t%s %q", name, host))
		}
		return cmp.Or(err, b.put(filepath.Join(root, "src", dir, "steadyenv_"+entry.Name()), text))
	})
	if err != nil {
		return err
	}
	replacements := map[string]string{}
	for _, p := range packages {
		if patches[p.ImportPath] == nil {
			continue
		}
		top := cmp.Or(p.Module.Dir, b.goEnv.GOROOT) // a vendored package is in neither, and stays where it is
		copied, err := b.outsideModuleCache(top)
		if err != nil {
			return err
		}
		if copied != top && p.Module.Dir != "" {
			replacements[p.Module.Path+"@"+p.Module.Version] = copied
		}
		files, err := patchPackage(p.Dir, p.GoFiles, patches[p.ImportPath])
		for name, text := range files {
			err = cmp.Or(err, b.put(filepath.Join(strings.Replace(p.Dir, top, copied, 1), name), text))
		}
		if err != nil {
			return err
		}
	}
	return b.replace(ctx, replacements)
}

// replace puts a go.work or go.mod with more replace directives in place of the user's, which stays as it is.
func (b *builder) replace(ctx context.Context, replacements map[string]string) error {
	if len(replacements) == 0 {
		return nil
	}
	kind, file := "work", b.goEnv.GOWORK
	if file == "" || file == "off" {
		kind, file = "mod", b.goEnv.GOMOD
	}
	for _, flag := range slices.Concat(strings.Fields(b.goEnv.GOFLAGS), b.Flags) {
		if named, found := strings.CutPrefix(flag, "-modfile="); found {
			file = named
		}
	}
	// go work edit cannot add a path that has an @, so we add the lines.
	edit, added := []string{kind, "edit", "-print"}, ""
	for module, dir := range replacements {
		edit, added = append(edit, "-dropreplace="+module), added+fmt.Sprintf("replace %s => %q\n", strings.Replace(module, "@", " ", 1), dir)
	}
	text, err := child.Output(ctx, b.command(b.goCommand, append(edit, file)...))
	return cmp.Or(err, b.put(file, append(text, added...)))
}

func (b *builder) put(path string, text []byte) error {
	b.overlay[path] = filepath.Join(b.scratch, fmt.Sprint(len(b.overlay), "-", filepath.Base(path)))
	return os.WriteFile(b.overlay[path], text, 0o600)
}

// outsideModuleCache returns dir, or a copy of it if it is in the module cache, to which an overlay cannot apply.
// The copy's path is part of the keys of Go's build cache. So it lies in that cache's directory, and all operators share it.
func (b *builder) outsideModuleCache(dir string) (string, error) {
	name, inside := strings.CutPrefix(dir, filepath.Clean(b.goEnv.GOMODCACHE)+string(filepath.Separator))
	if !inside {
		return dir, nil
	}
	copied := filepath.Join(b.goEnv.GOCACHE, "steadyenv", name)
	// Tools that clean caches delete old files one by one, and so may have left a part of the copy.
	if had := countFiles(copied); had == countFiles(dir) {
		return copied, nil
	} else if had > 0 {
		_ = os.RemoveAll(copied) // what is left fails the build
	}
	partial := fmt.Sprint(copied, ".", os.Getpid())
	defer os.RemoveAll(partial)
	if err := os.CopyFS(partial, os.DirFS(dir)); err != nil {
		return "", err
	}
	if err := os.Rename(partial, copied); err != nil && !errors.Is(err, fs.ErrExist) { // another process may have been first
		return "", err
	}
	return copied, nil
}

// countFiles includes directories, and is 0 for a dir that does not exist.
func countFiles(dir string) (n int) {
	_ = filepath.WalkDir(dir, func(_ string, _ fs.DirEntry, err error) error {
		if err == nil {
			n++
		}
		return nil
	})
	return n
}
