package poll

import (
	"sync"
	"time"
)

// Counter counts events, and tells those who ask of the next one. Its zero value is ready.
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
