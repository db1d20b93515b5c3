// Package cache keeps checksummed entries on disk for all of a user's processes.
//
// An entry is one file: a line with the format, a line of JSON that describes
// it, the body, and the SHA-256 of all that. It is written under another name
// and renamed, and anything that does not check out counts as missing.
package cache

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/filelock"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

const (
	format     = "steadyenv cache entry, format 1\n"
	entriesDir = "entries-v1"
	headLimit  = 4 << 20
)

// Kind is what an entry holds, and its file's extension.
type Kind string

// The kinds of entry.
const (
	Snapshot   Kind = "snapshot"
	ParsedCRDs Kind = "crds"
	BinaryFact Kind = "binary"
)

// Head describes an entry, and can be read without its body.
type Head struct {
	Kind    Kind              `json:"kind"`
	Key     string            `json:"key"`
	Summary string            `json:"summary"`
	Family  string            `json:"family,omitempty"` // entries of a family can share parts
	Parts   map[string]string `json:"parts,omitempty"`  // name to hash
}

// Entry is a file in the cache. Its Head is empty if the file is damaged.
type Entry struct {
	Head
	Path string
	Size int64
	Used time.Time
}

// Store is the cache directory.
type Store struct {
	Dir   string
	limit int64
}

// Open returns the store, or nil if the cache is off. It touches no file.
func Open(s settings.Settings) *Store {
	if s.CacheDir == "" {
		return nil
	}
	return &Store{Dir: filepath.Join(s.CacheDir, entriesDir), limit: s.CacheLimit}
}

// Key hashes the parts of a key.
func Key(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))[:32]
}

func (s *Store) path(kind Kind, key string) string {
	return filepath.Join(s.Dir, key+"."+string(kind))
}

// Get returns an entry's body. For one that was never written, the error is
// [os.ErrNotExist].
func (s *Store) Get(kind Kind, key string) ([]byte, error) {
	path := s.path(kind, key)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	head, body, err := decode(data)
	if err == nil && (head.Kind != kind || head.Key != key) {
		err = errors.New("it belongs to another configuration")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // for eviction; a read-only cache still serves
	return body, nil
}

func decode(data []byte) (Head, []byte, error) {
	end := len(data) - sha256.Size
	if end < 0 || sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
		return Head{}, nil, errors.New("its checksum does not match")
	}
	head, n, err := readHead(bytes.NewReader(data[:end]))
	return head, data[n:end], err
}

func readHead(r io.Reader) (head Head, size int, err error) {
	lines := bufio.NewReader(io.LimitReader(r, headLimit))
	if first, _ := lines.ReadString('\n'); first != format {
		return Head{}, 0, errors.New("it has another format")
	}
	line, err := lines.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &head)
	}
	if err != nil {
		return Head{}, 0, err
	}
	return head, len(format) + len(line), nil
}

// Put stores an entry, and evicts the least recently used ones past the size cap.
func (s *Store) Put(head Head, body []byte) error {
	line, err := json.Marshal(head)
	if err != nil {
		return err
	}
	data := slices.Concat([]byte(format), line, []byte("\n"), body)
	sum := sha256.Sum256(data)
	if int64(len(data)+len(sum)) > s.limit {
		return fmt.Errorf("the entry is larger than the cache's cap of %d MB (STEADYENV_CACHE_MB)", s.limit>>20)
	}
	if err := workdir.Private(s.Dir); err != nil {
		return err
	}
	if err := workdir.WriteFile(s.path(head.Kind, head.Key), append(data, sum[:]...), 0o600); err != nil {
		return err
	}
	return s.evict()
}

// Remove deletes an entry, if it can.
func (s *Store) Remove(kind Kind, key string) { _ = os.Remove(s.path(kind, key)) }

func (s *Store) evict() error {
	entries, err := s.List()
	var total int64
	for _, e := range entries {
		if strings.HasSuffix(e.Path, workdir.PartialSuffix) {
			if time.Since(e.Used) > 10*time.Minute { // its writer was killed
				_ = os.Remove(e.Path)
			}
			continue
		}
		total += e.Size
		if total > s.limit {
			_ = os.Remove(e.Path) // another process may have been first
		}
	}
	return err
}

// List returns the entries, most recently used first.
func (s *Store) List() ([]Entry, error) {
	files, err := os.ReadDir(s.Dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	var entries []Entry
	for _, file := range files {
		info, err := file.Info()
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		e := Entry{Path: filepath.Join(s.Dir, file.Name()), Size: info.Size(), Used: info.ModTime()}
		if f, err := os.Open(e.Path); err == nil {
			e.Head, _, _ = readHead(f)
			_ = f.Close()
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return b.Used.Compare(a.Used) })
	return entries, err
}

// Clear deletes every entry.
func (s *Store) Clear() error { return os.RemoveAll(s.Dir) }

// Lock makes the caller the only one to build an entry, until it calls unlock
// or is dead or suspended. The lock is not in the cache, which may be read-only.
func (s *Store) Lock(ctx context.Context, key string) (unlock func(), err error) {
	dir, err := workdir.Shared()
	if err != nil {
		return nil, err
	}
	// Lock files are never removed, so keys share a bounded number of them.
	file := filepath.Join(dir, "build-"+Key(s.Dir, key)[:2]+".lock")
	return filelock.AcquireOrSkip(ctx, "another start to save this configuration", file)
}

// Writable returns an error if Put cannot work.
func (s *Store) Writable() error {
	if err := workdir.Private(s.Dir); err != nil {
		return err
	}
	return workdir.CheckWritable(s.Dir)
}
