// Package catch turns panics and calls of runtime.Goexit into errors.
package catch

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"golang.org/x/sync/errgroup"
)

// Panic is a recovered panic, or a call of runtime.Goexit.
type Panic struct {
	Where    string // what was running
	Value    any    // nil for Goexit
	Location string // file:line of the code that panicked
	Stack    string
}

// Recovered describes the panic in flight. Call it from a deferred function,
// while the panicking frames are still on the stack.
func Recovered(where string, value any) *Panic {
	stack := string(debug.Stack())
	return &Panic{Where: where, Value: value, Location: location(stack), Stack: stack}
}

func (p *Panic) Error() string {
	if p.Value == nil {
		return fmt.Sprintf("%s called runtime.Goexit at %s\n%s", p.Where, p.Location, usersPart(p.Stack))
	}
	return fmt.Sprintf("panic in %s: %v\nat %s\n%s", p.Where, p.Value, p.Location, usersPart(p.Stack))
}

// ErrPanic matches every [Panic] under errors.Is.
var ErrPanic = errors.New("a panic")

// Is reports whether target is [ErrPanic].
func (p *Panic) Is(target error) bool { return target == ErrPanic }

// Unwrap returns the panic's value if that is an error.
func (p *Panic) Unwrap() error {
	err, _ := p.Value.(error)
	return err
}

// Recorded reports whether this is only how a test framework unwinds the
// goroutine after an assertion that it has already recorded.
func (p *Panic) Recorded() bool {
	if p.Value == nil {
		return strings.Contains(p.Stack, "testing.(*common).FailNow")
	}
	return fmt.Sprintf("%T", p.Value) == "types.GinkgoError" && strings.Contains(p.Stack, "ginkgo/v2.Fail(")
}

// Run calls fn and hands report its panic or Goexit. After a Goexit, the
// goroutine still ends.
func Run(where string, fn func(), report func(*Panic)) {
	returned := false
	defer func() {
		if !returned {
			report(Recovered(where, recover()))
		}
	}()
	fn()
	returned = true
}

// Call runs fn on a goroutine of its own, and returns its error, panic or Goexit.
func Call(where string, fn func() error) (err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		Run(where, func() { err = fn() }, func(p *Panic) { err = p })
	}()
	<-done
	return err
}

// Parallel runs the steps at once, and returns the first error, panic or
// Goexit after cancelling and awaiting the rest.
func Parallel(ctx context.Context, steps ...func(context.Context) error) error {
	return Each(ctx, -1, steps, func(ctx context.Context, step func(context.Context) error) error { return step(ctx) })
}

// Each is [Parallel] over items, at most limit at a time; -1 means all.
func Each[T any](ctx context.Context, limit int, items []T, fn func(context.Context, T) error) error {
	_, err := Map(ctx, limit, items, func(ctx context.Context, item T) (any, error) { return nil, fn(ctx, item) })
	return err
}

// Map is [Each] with a result for each item, in the items' order. After an error it has the results of the calls that were made.
func Map[T, R any](ctx context.Context, limit int, items []T, fn func(context.Context, T) (R, error)) ([]R, error) {
	results := make([]R, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i, item := range items {
		group.Go(func() error {
			return Call("a steadyenv goroutine", func() (err error) {
				results[i], err = fn(ctx, item)
				return err
			})
		})
	}
	return results, group.Wait()
}

// Reporter takes a failure that happened in the background, for a test to be told of.
type Reporter interface{ Add(error) }
