// Package workdir makes private scratch directories, and sweeps those whose
// process has died.
package workdir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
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

// New sweeps abandoned directories and makes a new one.
func New(ctx context.Context) (*Dir, error) {
	shared, err := Shared()
	if err != nil {
		return nil, err
	}
	// Without this lock, a sweep could take a directory that is not yet
	// locked for an abandoned one.
	sweeping := flock.New(filepath.Join(shared, "sweep.lock"))
	if _, err := sweeping.TryLockContext(ctx, 2*time.Millisecond); err != nil {
		return nil, fmt.Errorf("locking %s: %w", sweeping.Path(), err)
	}
	defer sweeping.Close()
	sweep()

	path, err := os.MkdirTemp("", prefix)
	if err != nil {
		return nil, err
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
func sweep() {
	entries, _ := os.ReadDir(os.TempDir())
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || !entry.IsDir() {
			continue
		}
		if info, err := entry.Info(); err != nil || !mine(info) {
			continue
		}
		path := filepath.Join(os.TempDir(), entry.Name())
		// Creating the lock file here would fail an owner that is removing the directory.
		lock := flock.New(filepath.Join(path, lockName), flock.SetFlag(os.O_RDONLY))
		if abandoned, err := lock.TryLock(); abandoned || errors.Is(err, os.ErrNotExist) {
			_ = lock.Close()
			_ = os.RemoveAll(path)
		}
	}
}

// Shared returns the directory in which all of the user's processes keep
// their locks. It ignores TMPDIR where it can, since test runners give each
// process its own.
func Shared() (string, error) {
	var errs []error
	for _, base := range sharedBases() {
		dir := filepath.Join(base, fmt.Sprintf("steadyenv-%d", os.Getuid()))
		err := Private(dir)
		if err == nil {
			return dir, nil
		}
		errs = append(errs, err)
	}
	return "", fmt.Errorf("no directory for locks: %w", errors.Join(errs...))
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
