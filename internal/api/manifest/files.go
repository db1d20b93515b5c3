package manifest

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// MaxFileSize is the largest file that is read.
const MaxFileSize = 64 << 20

// File is a manifest that has not been read yet.
type File struct {
	Name string
	fsys fs.FS
}

// disk is the machine's file system, with relative and absolute paths.
type disk struct{}

func (disk) Open(name string) (fs.File, error)     { return os.Open(name) }
func (disk) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

// InPath returns the file at name, or the manifests directly in that directory.
func InPath(name string) ([]File, error) { return InFS(disk{}, name) }

// InFS is [InPath] within fsys.
func InFS(fsys fs.FS, name string) ([]File, error) {
	info, err := fs.Stat(fsys, name)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []File{{Name: name, fsys: fsys}}, nil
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
			files = append(files, File{Name: full, fsys: fsys})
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
func (f File) Read() ([]byte, error) {
	r, err := f.fsys.Open(f.Name)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	}
	if len(data) > MaxFileSize {
		return nil, fmt.Errorf("%s: too large: the size limit for one file is %d MiB", f.Name, MaxFileSize>>20)
	}
	return data, nil
}
