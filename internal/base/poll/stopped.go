package poll

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"
)

// A timer notes every beat that the process runs. A gap of over leastStop between two
// notes means that the process was stopped, as by a debugger, or the machine suspended.
const (
	beat      = 250 * time.Millisecond
	leastStop = 2 * time.Second
)

// stops records the periods in which the process has not run.
type stops struct {
	mu       sync.Mutex
	lastSeen time.Time
	gaps     [][2]time.Time
}

var process stops

// heartbeat is a timer and no goroutine, so that checks for leaked goroutines find none.
var heartbeat = sync.OnceFunc(func() {
	var again func()
	again = func() {
		process.since(time.Now(), time.Now)
		time.AfterFunc(beat, again)
	}
	again()
})

func (s *stops) since(t time.Time, clock func() time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := clock()
	if !s.lastSeen.IsZero() && now.Sub(s.lastSeen) > leastStop {
		s.gaps = append(s.gaps, [2]time.Time{s.lastSeen, now})
	}
	s.lastSeen = now
	ran := now.Sub(t)
	for _, gap := range s.gaps {
		ran -= max(0, min(gap[1].Sub(gap[0]), gap[1].Sub(t)))
	}
	return ran
}

// Since is [time.Since] without the time for which the process was stopped.
func Since(t time.Time) time.Duration {
	heartbeat()
	return process.since(t, time.Now)
}

// Within is [context.WithTimeout] with a cause that names the limit. Time for which the process was stopped does not count.
func Within(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	inner, cancel := context.WithCancelCause(ctx)
	l := &limited{Context: inner, began: time.Now(), limit: d}
	var timer *time.Timer
	expire := func() {
		if left := d - Since(l.began); left <= 0 {
			cancel(fmt.Errorf("not done after %s: %w", d, context.DeadlineExceeded))
		} else if inner.Err() == nil {
			timer.Reset(left)
		}
	}
	timer = time.AfterFunc(math.MaxInt64, expire) // expire sets it for the time that is left
	expire()
	return l, func() {
		cancel(nil)
		timer.Stop()
	}
}

// limited is a context whose deadline moves on while the process is stopped.
type limited struct {
	context.Context
	began time.Time
	limit time.Duration
}

func (l *limited) Deadline() (time.Time, bool) {
	own := time.Now().Add(l.limit - Since(l.began))
	if outer, ok := l.Context.Deadline(); ok && outer.Before(own) {
		return outer, true
	}
	return own, true
}

func (l *limited) Err() error {
	err := l.Context.Err()
	if err != nil && errors.Is(context.Cause(l.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}
