// Package logs writes progress and warnings to the logger in a context.
package logs

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/go-logr/logr"
)

// Info logs progress, if the context has a logger and [HoldProgress] lets it.
func Info(ctx context.Context, msg string, keysAndValues ...any) {
	write := func() { logr.FromContextOrDiscard(ctx).Info(msg, keysAndValues...) }
	if held, ok := ctx.Value(heldKey{}).(*heldLines); !ok || !held.keep(write) {
		write()
	}
}

// SlowCall is how long a framework call runs before it shows its progress. Only a test that must see no output changes it.
var SlowCall = 30 * time.Second

type heldKey struct{}

// heldLimit bounds the lines that are held back, since a context can be used long after the call that has made it.
const heldLimit = 50

type heldLines struct {
	mu       sync.Mutex
	lines    []func()
	released bool
}

// HoldProgress returns a context whose progress is logged only from the call of release on,
// beginning with the latest lines before that. Warnings are not held.
func HoldProgress(ctx context.Context) (_ context.Context, release func()) {
	held := &heldLines{}
	return context.WithValue(ctx, heldKey{}, held), held.release
}

func (h *heldLines) keep(write func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.released {
		h.lines = append(h.lines[max(0, len(h.lines)+1-heldLimit):], write)
	}
	return !h.released
}

func (h *heldLines) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, write := range h.lines {
		write()
	}
	h.lines, h.released = nil, true
}

// Warn logs a warning. Without a logger in the context it goes to standard error.
func Warn(ctx context.Context, format string, args ...any) {
	msg := "warning: " + fmt.Sprintf(format, args...)
	if said, ok := ctx.Value(saidKey{}).(*sync.Map); ok {
		if _, repeat := said.LoadOrStore(msg, nil); repeat {
			return
		}
	}
	log, err := logr.FromContext(ctx)
	if err != nil {
		fmt.Fprintln(os.Stderr, "steadyenv:", msg)
		return
	}
	log.Info(msg)
}

type sharedKey struct{}

// WithSharedOutput says that the user's own loggers write to the same place as the context's.
func WithSharedOutput(ctx context.Context) context.Context {
	return context.WithValue(ctx, sharedKey{}, true)
}

// SharesOutput reports whether ctx comes from [WithSharedOutput].
func SharesOutput(ctx context.Context) bool { return ctx.Value(sharedKey{}) != nil }

type saidKey struct{}

// WarnOnce returns a context in which each warning is given only once.
func WarnOnce(ctx context.Context) context.Context {
	return context.WithValue(ctx, saidKey{}, &sync.Map{})
}

// With adds values to the context's logger, if it has one.
func With(ctx context.Context, keysAndValues ...any) context.Context {
	log, err := logr.FromContext(ctx)
	if err != nil {
		return ctx
	}
	return logr.NewContext(ctx, log.WithValues(keysAndValues...))
}
