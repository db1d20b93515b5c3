// Package testclock is real time plus what a test has skipped.
package testclock

import (
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/locked"
)

// Clock is the time of one cluster's operators. It is safe for concurrent use.
type Clock struct {
	began time.Time
	skips locked.Value[skips]

	// mu guards the timers. Skip holds it while it changes skips, so that no timer is set in between.
	mu     sync.Mutex
	timers map[*timer]struct{}
}

// skips is the time that a clock has skipped.
type skips struct {
	lead  time.Duration // what Now is ahead of real time; a Reset takes it back
	total time.Duration // all that was ever skipped
}

// New returns a clock that shows real time.
func New() *Clock { return &Clock{began: time.Now(), timers: map[*timer]struct{}{}} }

// Instant is a point on a clock's own time line, which never goes back. Timers are set on it.
type Instant time.Duration

// Instant returns the present instant.
func (c *Clock) Instant() Instant { return Instant(time.Since(c.began) + c.Total()) }

// In returns the instant that is d away.
func (c *Clock) In(d time.Duration) Instant { return c.Instant().plus(d) }

// plus adds a duration without overflowing, since the longest duration stands for "never".
func (i Instant) plus(d time.Duration) Instant { return i + min(Instant(d), math.MaxInt64-i) }

// Until returns how far away an instant is.
func (c *Clock) Until(i Instant) time.Duration { return time.Duration(i - c.Instant()) }

// Now returns real time plus what has been skipped.
func (c *Clock) Now() time.Time { return time.Now().Add(c.Skipped()) }

// Skipped returns how far the clock is ahead of real time.
func (c *Clock) Skipped() time.Duration { return c.skips.Load().lead }

// Total returns all that has ever been skipped.
func (c *Clock) Total() time.Duration { return c.skips.Load().total }

// SetSkipped puts the clock back to an earlier lead. Timers keep the time that they have left.
func (c *Clock) SetSkipped(d time.Duration) { c.skips.Update(func(s *skips) { s.lead = d }) }

// horizon is as far as a clock can be moved in all. Durations overflow at 292 years.
const horizon = 200 * 365 * 24 * time.Hour

// CheckSkip returns an error if the clock cannot be moved on by d.
func (c *Clock) CheckSkip(d time.Duration) error {
	switch {
	case d < 0:
		return fmt.Errorf("%s is negative; only a Reset puts the clock back", d)
	case d > horizon-c.Total():
		return fmt.Errorf("%s is too long: a cluster's clock can be moved by 200 years in all", d)
	}
	return nil
}

// Skip moves the clock on. It fires no timer: the caller does that in order, through [Clock.Pending].
func (c *Clock) Skip(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.skips.Update(func(s *skips) { s.lead, s.total = s.lead+d, s.total+d })
	for t := range c.timers {
		if left := c.Until(t.due); left > 0 {
			t.real.Reset(left)
		}
	}
}

// Pending is a timer that is set.
type Pending struct {
	ID     any // equal for one timer
	Due    Instant
	Period time.Duration // the time that it was last set for
	Fire   func()        // does nothing before it is due
	// Waiter is the goroutine that has set the timer. It is 0 for a ticker, since a goroutine that ticks is not waiting to finish its
	// work.
	Waiter uint64
}

// Pending returns the timers that are set.
func (c *Clock) Pending() (pending []Pending) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for t := range c.timers {
		pending = append(pending, Pending{t, t.due, t.delay, t.fire, t.waiter})
	}
	return pending
}
