// Package poll repeats cheap checks until they pass.
package poll

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"
)

type finalError struct{ error }

// Final marks an error that waiting cannot cure. Final(nil) is nil.
func Final(err error) error {
	if err == nil {
		return nil
	}
	return finalError{err}
}

// Until calls check until it returns nil or a [Final] error, or ctx ends. The
// pause is a tenth of the time waited so far, from 1 to 50 ms, so that a short
// wait ends promptly and a long one is cheap. When ctx ends, the error wraps
// both its cause and the last thing that check reported.
func Until(ctx context.Context, check func(context.Context) error) error {
	return UntilOn(ctx, nil, check)
}

// UntilTrue is [Until] for a condition, and reports whether that has held before ctx ended.
func UntilTrue(ctx context.Context, holds func() bool) bool {
	return Until(ctx, func(context.Context) error {
		if !holds() {
			return errors.New("the condition does not hold")
		}
		return nil
	}) == nil
}

// While is [Until] for a check whose errors are final, except those for which isPassing is true.
func While(ctx context.Context, isPassing func(error) bool, check func(context.Context) error) error {
	return Until(ctx, func(ctx context.Context) error {
		err := check(ctx)
		if isPassing(err) || ctx.Err() != nil {
			return err
		}
		return Final(err)
	})
}

// UntilOn is [Until] whose pauses end when changed is sent.
func UntilOn(ctx context.Context, changed Signal, check func(context.Context) error) error {
	start := time.Now()
	return Repeat(ctx, check, func() error {
		return pause(ctx, min(max(time.Since(start)/10, time.Millisecond), 50*time.Millisecond), changed)
	})
}

// Repeat is [Until] with the caller's own pause, which fails when ctx ends.
func Repeat(ctx context.Context, check func(context.Context) error, pause func() error) error {
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if final := (finalError{}); errors.As(err, &final) {
			return final.error
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if pause() != nil {
			return WithCause(ctx, last)
		}
	}
}

// Pause waits for d, or returns the cause of ctx's end.
func Pause(ctx context.Context, d time.Duration) error { return pause(ctx, d, nil) }

func pause(ctx context.Context, d time.Duration, changed Signal) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	case <-changed:
	}
	return context.Cause(ctx)
}

// Receive waits until done is closed, or returns the cause of ctx's end.
func Receive(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// ByDefault limits ctx to d unless it has a deadline of its own.
func ByDefault(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return context.WithCancel(ctx)
	}
	return Within(ctx, d)
}

// Closed reports whether done has been closed.
func Closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// AlsoUntil returns a context that also ends when other does, with its cause.
func AlsoUntil(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other))
	}
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// WithCause adds the cause of ctx's end to err, unless err has it already.
func WithCause(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(err, cause) {
		return fmt.Errorf("%w: %w", cause, err)
	}
	return err
}

// PauseOrAny waits for d, or until one of the channels is closed, or returns the cause of ctx's end.
func PauseOrAny(ctx context.Context, d time.Duration, channels []<-chan struct{}) (woken bool, err error) {
	cases := []reflect.SelectCase{{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(time.After(d))}}
	for _, c := range append([]<-chan struct{}{ctx.Done()}, channels...) {
		cases = append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(c)})
	}
	chosen, _, _ := reflect.Select(cases)
	return chosen > 1, context.Cause(ctx)
}
