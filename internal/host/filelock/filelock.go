// Package filelock has locks between processes. The kernel frees a lock whose
// process dies, and a heartbeat shows the waiters when its holder is suspended.
package filelock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

const (
	heartbeat = time.Second
	// silence is how long a holder may go without a heartbeat.
	silence = 15 * time.Second
)

// ErrStalled means that every holder has stopped running, as after Ctrl-Z or at a breakpoint.
var ErrStalled = errors.New("the process that holds the lock is suspended")

// Acquire waits for any one of the lock files. It calls waiting once if all are taken.
func Acquire(ctx context.Context, paths []string, waiting func()) (release func(), err error) {
	return acquire(ctx, paths, sync.OnceFunc(waiting), silence)
}

// AcquireOrSkip is [Acquire] for a lock that only saves work, and logs its wait for what the lock guards.
// A suspended process does no work, so the caller goes on without the lock if every holder is suspended.
func AcquireOrSkip(ctx context.Context, what string, paths ...string) (release func(), err error) {
	ctx, cancel := poll.ByDefault(ctx, time.Hour)
	defer cancel()
	release, err = Acquire(ctx, paths, func() { logs.Info(ctx, "waiting for "+what) })
	if errors.Is(err, ErrStalled) {
		logs.Warn(ctx, "not waiting for %s: %v", what, err)
		return func() {}, nil
	}
	return release, err
}

func acquire(ctx context.Context, paths []string, waiting func(), silence time.Duration) (release func(), err error) {
	var beats string
	var heard time.Time
	err = poll.Until(ctx, func(context.Context) error {
		now := ""
		for _, path := range paths {
			lock := flock.New(path)
			got, err := lock.TryLock()
			if got {
				release = hold(lock)
			}
			if got || err != nil {
				return poll.Final(err)
			}
			if info, err := os.Stat(path); err == nil {
				now += info.ModTime().String()
			}
		}
		waiting()
		if now != beats || heard.IsZero() {
			beats, heard = now, time.Now()
		}
		if time.Since(heard) > silence {
			return poll.Final(ErrStalled)
		}
		return fmt.Errorf("another process holds %s", strings.Join(paths, " and "))
	})
	return release, err
}

func hold(lock *flock.Flock) (release func()) {
	held, end := context.WithCancel(context.Background())
	go func() {
		for poll.Pause(held, heartbeat) == nil {
			_ = os.Chtimes(lock.Path(), time.Time{}, time.Now()) // at worst a waiter goes ahead
		}
	}()
	return func() {
		end()
		_ = lock.Close()
	}
}

// Taken reports whether a process holds the lock. It asks for a shared lock, so that callers do not mistake each other for a holder.
func Taken(path string) bool {
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	got, err := lock.TryRLock()
	return !got && !errors.Is(err, os.ErrNotExist)
}
