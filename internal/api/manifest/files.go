package manifest

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// MaxFileSize is the largest file that is read.
const MaxFileSize = 64 << 20

// File is a manifest that has not been read yet.
type File struct {
	Name string
	// Unlisted is set if its directory has a kustomization that leaves it out.
	Unlisted      bool
	fsys          fs.FS
	kustomization *kustomization // if set, the content is what that builds
}

// disk is the machine's file system, with relative and absolute paths.
type disk struct{}

func (disk) Open(name string) (fs.File, error)     { return os.Open(name) }
func (disk) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

// InPath returns the file at name, or the manifests directly in that directory. If the directory has
// a kustomization with patches, or one that draws on other directories, it returns one file with what that builds.
func InPath(name string) ([]File, error) { return InFS(disk{}, filepath.ToSlash(name)) }

// InFS is [InPath] within fsys.
func InFS(fsys fs.FS, name string) ([]File, error) {
	info, err := fs.Stat(fsys, name)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []File{{Name: name, fsys: fsys}}, nil
	}
	k, err := kustomizationIn(fsys, name)
	if err != nil {
		return nil, err
	}
	if k != nil && !k.onlyListsFiles() {
		return []File{{Name: k.file, fsys: fsys, kustomization: k}}, nil
	}
	entries, err := fs.ReadDir(fsys, name)
	if err != nil {
		return nil, err
	}
	var files []File
	for _, entry := range entries {
		if !IsManifestName(entry.Name()) {
			continue
		}
		full := path.Join(name, entry.Name())
		// Stat follows links. What it cannot follow is reported when read.
		if info, err := fs.Stat(fsys, full); err != nil || info.Mode().IsRegular() {
			files = append(files, File{Name: full, Unlisted: k != nil && k.leavesOut(entry.Name()), fsys: fsys})
		}
	}
	return files, nil
}

// inTree is [InPath] with the subdirectories. It builds every kustomization that does more than list files.
func inTree(name string) (files []File, err error) {
	name = filepath.ToSlash(name)
	k, err := kustomizationIn(disk{}, name)
	if err != nil {
		return nil, err
	}
	if k != nil && (k.changesObjects || !k.onlyListsFiles()) {
		return []File{{Name: k.file, fsys: disk{}, kustomization: k}}, nil
	}
	if files, err = InPath(name); err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(name) // a file has none
	for _, entry := range entries {
		if !entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		below, err := inTree(path.Join(name, entry.Name()))
		if err != nil {
			return nil, err
		}
		for _, file := range below {
			file.Unlisted = file.Unlisted || k != nil && k.leavesOut(entry.Name())
			files = append(files, file)
		}
	}
	return files, nil
}

// IsManifestName reports whether a file in a directory is read. Hidden files
// are editors' locks and macOS's resource forks.
func IsManifestName(base string) bool {
	return !strings.HasPrefix(base, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(base)))
}

// Read returns the file's bytes, unless there are more than [MaxFileSize].
func (f File) Read(ctx context.Context) ([]byte, error) {
	if f.kustomization != nil {
		return f.kustomization.build(ctx, f.fsys)
	}
	return readFile(f.fsys, f.Name)
}

func readFile(fsys fs.FS, name string) ([]byte, error) {
	r, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if len(data) > MaxFileSize {
		return nil, fmt.Errorf("%s: too large: the size limit for one file is %d MiB", name, MaxFileSize>>20)
	}
	return data, nil
}
