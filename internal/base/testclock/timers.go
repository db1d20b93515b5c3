package testclock

import (
	"context"
	"time"

	"k8s.io/utils/clock"

	"github.com/steadyenv/steadyenv/internal/base/caller"
)

// For returns the clock as one operator sees it. Its timers end with life, and
// spawn runs the functions of AfterFunc, each in a goroutine of its own.
func (c *Clock) For(life context.Context, spawn func(func())) clock.WithTickerAndDelayedExecution {
	context.AfterFunc(life, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for t := range c.timers {
			if t.life == life {
				t.stop()
			}
		}
	})
	return &view{c, life, spawn}
}

type view struct {
	*Clock
	life  context.Context
	spawn func(func())
}

func (v *view) Since(t time.Time) time.Duration        { return v.Now().Sub(t) }
func (v *view) NewTimer(d time.Duration) clock.Timer   { return v.set(d, 0, nil) }
func (v *view) After(d time.Duration) <-chan time.Time { return v.NewTimer(d).C() }

func (v *view) AfterFunc(d time.Duration, f func()) clock.Timer { return v.set(d, 0, f) }

// Sleep also returns when the operator stops, which would otherwise wait for it.
func (v *view) Sleep(d time.Duration) {
	select {
	case <-v.After(d):
	case <-v.life.Done():
	}
}

// Tick returns nil for a period that is not positive, as [time.Tick] does.
func (v *view) Tick(d time.Duration) <-chan time.Time {
	if d <= 0 {
		return nil
	}
	return v.NewTicker(d).C()
}

func (v *view) NewTicker(d time.Duration) clock.Ticker {
	if d <= 0 {
		panic("non-positive interval for NewTicker")
	}
	return ticker{v.set(d, d, nil)}
}

func (v *view) set(d, period time.Duration, f func()) *timer {
	t := &timer{view: v, period: period, f: f, c: make(chan time.Time, 1)}
	t.Reset(d)
	return t
}

type timer struct {
	*view
	period time.Duration // of a ticker
	f      func()        // of AfterFunc
	c      chan time.Time

	// Guarded by the clock's mutex.
	due    Instant
	delay  time.Duration
	waiter uint64
	real   *time.Timer
}

func (t *timer) C() <-chan time.Time { return t.c }

func (t *timer) Reset(d time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	wasSet := t.stop()
	t.delay = d
	if t.period == 0 {
		t.waiter = caller.Goroutine()
	}
	t.start(t.In(d))
	return wasSet
}

func (t *timer) Stop() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stop()
}

func (t *timer) start(due Instant) {
	if t.life.Err() == nil {
		t.due, t.timers[t] = due, struct{}{}
		t.real = time.AfterFunc(t.Until(due), t.fire)
	}
}

// stop unsets the timer and empties its channel, as Stop does in package time.
func (t *timer) stop() (wasSet bool) {
	_, wasSet = t.timers[t]
	if wasSet {
		delete(t.timers, t)
		t.real.Stop()
	}
	select {
	case <-t.c:
		return true
	default:
		return wasSet
	}
}

func (t *timer) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.Instant()
	if _, set := t.timers[t]; !set || t.due > now {
		return
	}
	delete(t.timers, t)
	t.real.Stop()
	if t.period > 0 {
		t.start(t.due.plus(t.period * (time.Duration(now-t.due)/t.period + 1)))
	}
	if t.f != nil {
		t.spawn(t.f)
		return
	}
	select {
	case t.c <- t.Now():
	default: // a slow reader misses ticks
	}
}

type ticker struct{ *timer }

func (t ticker) Stop() { t.timer.Stop() }
