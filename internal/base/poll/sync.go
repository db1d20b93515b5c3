package poll

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// Counter counts events, and can signal the next one. Its zero value is ready.
type Counter struct {
	mu    sync.Mutex
	count uint64
	last  time.Time
	next  chan struct{}
}

// Add counts one event.
func (c *Counter) Add() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count, c.last = c.count+1, time.Now()
	if c.next != nil {
		close(c.next)
		c.next = nil
	}
}

// Read returns the count, and the time of the last event.
func (c *Counter) Read() (count uint64, last time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.count, c.last
}

// Next returns a channel that is closed at the next event.
func (c *Counter) Next() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == nil {
		c.next = make(chan struct{})
	}
	return c.next
}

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

// Signal tells one waiter to look again. It is kept until received, and
// several count as one.
type Signal chan struct{}

// NewSignal returns a signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
