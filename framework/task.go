package framework

import (
	"context"
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/poll"
)

// joinLimit is how long a cancelled task gets to return.
const joinLimit = 30 * time.Second

// Task is a goroutine that belongs to a test.
type Task struct {
	t        TB
	done     chan struct{}
	failures *failure.Log
}

// Go runs fn in a goroutine. A panic, a failed assertion or a Goexit in it
// becomes one failure of t, with value, stack and location. When t ends, fn's
// context is cancelled and fn is awaited.
func Go(t TB, fn func(context.Context)) *Task {
	t.Helper()
	s := scopeOf(t)
	task := &Task{t: t, done: make(chan struct{}), failures: failure.NewLog(nil)}
	s.own(task.failures)
	ctx, cancel := context.WithCancel(s.logger())
	s.cleanup(func(ctx context.Context) error {
		cancel()
		ctx, stop := poll.Within(ctx, joinLimit)
		defer stop()
		if err := poll.Receive(ctx, task.done); err != nil {
			return fmt.Errorf("a goroutine of framework.Go ignores its cancelled context: %w", err)
		}
		return task.failures.Take()
	})
	go func() {
		defer close(task.done)
		failure.Catch("a goroutine of framework.Go", func() { fn(ctx) }, func(p *failure.Panic) {
			if task.failures.Add(p); !p.Recorded() {
				// The test may be waiting for this goroutine, and time out before it is told.
				s.logf("a goroutine of framework.Go has ended at %s, which fails this test", p.Location)
			}
		})
	}()
	return task
}

// Wait returns when the task has ended, and fails the test if the task did.
func (task *Task) Wait() {
	task.t.Helper()
	<-task.done
	if err := task.failures.Take(); err != nil {
		task.t.Errorf("%v", err)
	}
}
