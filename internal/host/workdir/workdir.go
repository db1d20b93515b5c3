// Package workdir makes private scratch directories, and sweeps those whose
// process has died.
package workdir

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/filelock"
)

const (
	prefix   = "steadyenv-run-"
	lockName = "owner.lock"
)

// Dir is a directory that is locked for as long as its process lives.
type Dir struct {
	Path string
	lock *flock.Flock
}

// New sweeps abandoned directories and makes a new one in the temporary directory.
func New(ctx context.Context) (*Dir, error) { return newIn(ctx, os.TempDir()) }

// NewShort is [New] for a directory whose path is short enough for a socket in it.
func NewShort(ctx context.Context) (*Dir, error) { return newIn(ctx, "") }

// newIn makes a directory in base, or in the [Shared] directory if base is empty.
func newIn(ctx context.Context, base string) (*Dir, error) {
	shared, err := Shared()
	if err == nil {
		base, err = filepath.Abs(cmp.Or(base, shared))
	}
	if err != nil {
		return nil, err
	}
	// The lock keeps another process from sweeping the new directory before its owner has locked it.
	switch unlock, err := filelock.Acquire(ctx, []string{filepath.Join(shared, "sweep.lock")}, func() {}); {
	case err == nil:
		defer unlock()
		sweep(base)
	case !errors.Is(err, filelock.ErrStalled):
		return nil, err
	}
	path, err := os.MkdirTemp(base, prefix)
	if err != nil {
		return nil, fmt.Errorf("making a temporary directory (see TMPDIR): %w", err)
	}
	d := &Dir{Path: path, lock: flock.New(filepath.Join(path, lockName))}
	if err := d.lock.Lock(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(path))
	}
	return d, nil
}

// Remove deletes the directory.
func (d *Dir) Remove() error {
	// Windows cannot delete the lock file while it is open.
	_ = os.RemoveAll(d.Path)
	return errors.Join(d.lock.Close(), os.RemoveAll(d.Path))
}

// sweep is best effort: what it cannot remove does no harm to this run.
func sweep(base string) {
	entries, _ := os.ReadDir(base)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || !entry.IsDir() {
			continue
		}
		if info, err := entry.Info(); err != nil || !mine(info) {
			continue
		}
		path := filepath.Join(base, entry.Name())
		// Creating the lock file here would fail an owner that is removing the directory.
		lock := flock.New(filepath.Join(path, lockName), flock.SetFlag(os.O_RDONLY))
		if abandoned, err := lock.TryLock(); abandoned || errors.Is(err, os.ErrNotExist) {
			_ = lock.Close()
			_ = os.RemoveAll(path)
		}
	}
}

// Shared returns the directory in which all of the user's processes keep their locks and sockets.
func Shared() (string, error) {
	dir, err := filepath.Abs(filepath.Join(settings.SharedBase(), fmt.Sprint("steadyenv-", os.Getuid())))
	if err := cmp.Or(err, Claim(dir)); err != nil {
		return "", fmt.Errorf("%w; set STEADYENV_TMPDIR to a directory in which steadyenv can make its own", err)
	}
	return dir, nil
}

// Claim is [Private] for a directory whose parent other users can write to. It first refuses one that they may have prepared.
func Claim(dir string) error {
	if err := Own(dir); err != nil {
		return err
	}
	return Private(dir)
}

// Own makes dir if need be, and refuses a link, or a directory that others can write to. It changes no mode.
func Own(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || !mine(info) || writableByOthers(info) {
		return fmt.Errorf("%s is not a directory of this user's alone", dir)
	}
	return nil
}

// Private makes dir if need be, and makes sure that it is the user's alone.
func Private(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if !mine(info) {
		return fmt.Errorf("%s belongs to another user", dir)
	}
	if info.Mode().Perm()&0o077 == 0 {
		return nil
	}
	return os.Chmod(dir, info.Mode().Perm()&0o700)
}

// PartialSuffix ends the name of a file that [WriteFile] has not finished.
const PartialSuffix = ".partial"

// WriteFile replaces a file in one step, so that a reader never sees a part of it. The file may be a running program.
func WriteFile(name string, content []byte, mode os.FileMode) error {
	partial := name + "-" + rand.Text() + PartialSuffix
	defer os.Remove(partial)
	if err := cmp.Or(os.WriteFile(partial, content, mode), os.Chmod(partial, mode)); err != nil { // the umask must not change the mode
		return err
	}
	return os.Rename(partial, name)
}

// CheckWritable returns an error if [WriteFile] could not write in dir. It leaves nothing behind.
func CheckWritable(dir string) error {
	probe := filepath.Join(dir, "."+rand.Text()+PartialSuffix)
	defer os.Remove(probe)
	return os.WriteFile(probe, []byte("a full disk refuses this"), 0o600)
}
