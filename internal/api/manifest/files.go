package manifest

import (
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
	open func() (fs.File, error)
}

// InPath returns the file at name, or the manifests directly in that directory.
func InPath(name string) ([]File, error) {
	return list(name, filepath.Join, os.Stat, os.ReadDir, func(name string) (fs.File, error) { return os.Open(name) })
}

// InFS is [InPath] within fsys.
func InFS(fsys fs.FS, name string) ([]File, error) {
	return list(name, path.Join,
		func(name string) (fs.FileInfo, error) { return fs.Stat(fsys, name) },
		func(name string) ([]fs.DirEntry, error) { return fs.ReadDir(fsys, name) },
		fsys.Open)
}

func list(name string, join func(...string) string, stat func(string) (fs.FileInfo, error),
	readDir func(string) ([]fs.DirEntry, error), open func(string) (fs.File, error),
) ([]File, error) {
	file := func(name string) File { return File{name, func() (fs.File, error) { return open(name) }} }
	info, err := stat(name)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []File{file(name)}, nil
	}
	entries, err := readDir(name)
	if err != nil {
		return nil, err
	}
	var files []File
	for _, entry := range entries {
		if !IsManifestName(entry.Name()) {
			continue
		}
		full := join(name, entry.Name())
		// Stat follows links. What it cannot follow is reported when read.
		if info, err := stat(full); err != nil || info.Mode().IsRegular() {
			files = append(files, file(full))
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
	r, err := f.open()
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
