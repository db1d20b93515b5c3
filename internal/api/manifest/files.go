package manifest

import (
	"bytes"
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
func InFS(fsys fs.FS, name string) ([]File, error) { return list(fsys, name, false) }

// inTree is [InPath] with the subdirectories. It builds every kustomization that does more than list files.
func inTree(name string) ([]File, error) { return list(disk{}, filepath.ToSlash(name), true) }

func list(fsys fs.FS, name string, tree bool) ([]File, error) {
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
	if k != nil && (!k.onlyListsFiles() || tree && k.changesObjects) {
		return []File{{Name: k.file, fsys: fsys, kustomization: k}}, nil
	}
	entries, err := fs.ReadDir(fsys, name)
	var own, below []File
	for _, entry := range entries {
		full, unlisted := path.Join(name, entry.Name()), k != nil && k.leavesOut(entry.Name())
		if tree && entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			files, err := list(fsys, full, tree)
			if err != nil {
				return nil, err
			}
			for _, file := range files {
				file.Unlisted = file.Unlisted || unlisted
				below = append(below, file)
			}
		}
		// Stat follows links. A link that leads nowhere is reported when it is read.
		if info, err := fs.Stat(fsys, full); IsManifestName(entry.Name()) && (err != nil || info.Mode().IsRegular()) {
			own = append(own, File{Name: full, Unlisted: unlisted, fsys: fsys})
		}
	}
	return append(own, below...), err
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
	var data bytes.Buffer
	if info, err := r.Stat(); err == nil {
		data.Grow(int(min(max(info.Size(), 0), MaxFileSize)) + bytes.MinRead) // growing step by step takes longer than the reading
	}
	if _, err := data.ReadFrom(io.LimitReader(r, MaxFileSize+1)); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if data.Len() > MaxFileSize {
		return nil, fmt.Errorf("%s: too large: the size limit for one file is %d MiB", name, MaxFileSize>>20)
	}
	return data.Bytes(), nil
}
