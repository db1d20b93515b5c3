// Package slots bounds cluster starts across all of a user's processes. A
// slot is a file lock, which the kernel frees when its process dies.
package slots

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/steadyenv/steadyenv/internal/logs"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/workdir"
)

// queueLimit only catches a slot held by a suspended process.
const queueLimit = time.Hour

// Acquire waits for one of n slots, and returns the function that frees it.
func Acquire(ctx context.Context, n int) (release func(), err error) {
	dir, err := workdir.Shared()
	if err != nil {
		return nil, err
	}
	ctx, cancel := poll.ByDefault(ctx, queueLimit)
	defer cancel()
	queued := false
	err = poll.Until(ctx, func(ctx context.Context) error {
		for i := range n {
			lock := slot(dir, i)
			got, err := lock.TryLock()
			if err != nil {
				return poll.Final(err)
			}
			if got {
				release = func() { _ = lock.Close() }
				return nil
			}
		}
		if !queued {
			queued = true
			logs.Info(ctx, "waiting for a start slot", "slots", n)
		}
		return fmt.Errorf("all %d start slots in %s are taken (see STEADYENV_MAX_STARTS)", n, dir)
	})
	return release, err
}

// Busy counts how many of n slots are taken.
func Busy(n int) (int, error) {
	dir, err := workdir.Shared()
	if err != nil {
		return 0, err
	}
	busy := 0
	for i := range n {
		lock := slot(dir, i)
		got, err := lock.TryLock()
		if err != nil {
			return 0, err
		}
		if !got {
			busy++
		}
		_ = lock.Close()
	}
	return busy, nil
}

func slot(dir string, i int) *flock.Flock {
	return flock.New(filepath.Join(dir, fmt.Sprintf("slot-%d.lock", i)))
}
