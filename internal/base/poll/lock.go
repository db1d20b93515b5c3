package poll

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Lock is a mutex whose callers can give up.
type Lock struct{ one *semaphore.Weighted }

// NewLock returns a lock that is free.
func NewLock() Lock { return Lock{semaphore.NewWeighted(1)} }

// Acquire waits for the lock, or returns the cause of ctx's end.
func (l Lock) Acquire(ctx context.Context) error {
	if l.one.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// Release frees the lock.
func (l Lock) Release() { l.one.Release(1) }
