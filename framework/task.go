package framework

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// joinLimit is how long a cancelled task gets to return.
const joinLimit = 30 * time.Second

// Task is a goroutine that belongs to a test.
type Task struct {
	scope    *scope
	done     chan struct{}
	failures *blame.Log
}

// Go runs fn in a goroutine. A panic, a failed assertion or a Goexit in it
// becomes one failure of t, with value, stack and location. When t ends, fn's
// context is cancelled and fn is awaited.
func Go(t TB, fn func(context.Context)) *Task {
	t.Helper()
	check(t, "Go", given("function", fn))
	s := scopeOf(t)
	ctx, cancel := context.WithCancel(s.logger())
	task := &Task{scope: s, done: make(chan struct{}), failures: blame.NewLog(blame.WithOwner(ctx, s.owner), nil)}
	s.cleanup(func(ctx context.Context) error {
		cancel()
		ctx, stop := poll.Within(ctx, joinLimit)
		defer stop()
		if err := poll.Receive(ctx, task.done); err != nil {
			return fmt.Errorf("a goroutine of framework.Go ignores its cancelled context: %w", err)
		}
		return errors.Join(task.failures.Close(), s.owner.Collect(task.failures))
	})
	go func() {
		defer close(task.done)
		catch.Run("a goroutine of framework.Go", func() { fn(ctx) }, func(p *catch.Panic) {
			task.failures.Add(p)
			if !p.Recorded() {
				// The test may be waiting for this goroutine, and time out before it is told.
				s.logf("a goroutine of framework.Go has ended at %s, which fails this test", p.Location)
			}
		})
	}()
	return task
}

// waitLimit is how long [Task.Wait] waits.
const waitLimit = 10 * time.Minute

// Wait returns when the task has ended, and fails the test if the task did. It
// ends the test after ten minutes, or shortly before go test's -timeout.
func (task *Task) Wait() {
	s := task.scope
	s.t.Helper()
	s.must(func(ctx context.Context) error {
		ctx, cancel := poll.Within(ctx, waitLimit)
		defer cancel()
		if err := poll.Receive(ctx, task.done); err != nil {
			return fmt.Errorf("waiting for a goroutine of framework.Go: %w", err)
		}
		return nil
	})
	if err := s.owner.Collect(task.failures); err != nil {
		s.t.Errorf("%v", err)
	}
}
