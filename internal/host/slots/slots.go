// Package slots bounds cluster starts across all of a user's processes. A slot is a file lock.
package slots

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/steadyenv/steadyenv/internal/host/filelock"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

// Acquire waits for one of n slots, and returns the function that frees it.
// Suspended processes use no CPU, so it goes ahead if they hold every slot.
func Acquire(ctx context.Context, n int) (release func(), err error) {
	files, err := lockFiles(n)
	if err != nil {
		return nil, err
	}
	if release, err = filelock.AcquireOrSkip(ctx, "a start slot", files...); err != nil {
		return nil, fmt.Errorf("all %d start slots are taken (see STEADYENV_MAX_STARTS): %w", n, err)
	}
	return release, nil
}

// Busy counts how many of n slots are taken.
func Busy(n int) (busy int, err error) {
	files, err := lockFiles(n)
	for _, file := range files {
		if filelock.Taken(file) {
			busy++
		}
	}
	return busy, err
}

// maxSlots keeps an absurd setting from making as many files.
const maxSlots = 1024

func lockFiles(n int) (files []string, err error) {
	dir, err := workdir.Shared()
	for i := 0; err == nil && i < min(n, maxSlots); i++ {
		files = append(files, filepath.Join(dir, fmt.Sprintf("slot-%d.lock", i)))
	}
	return files, err
}
