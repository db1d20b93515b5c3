package journal

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// concise passes on the lines that are worth a place in a test's output.
type concise struct {
	next logr.Logger
	// values are the logger's, as text.
	values string
	shown  *shown
}

func newConcise(next logr.Logger, log *history.Log) logr.Logger {
	return logr.New(concise{next: next, shown: &shown{log: log, checked: history.Now(), lines: map[string]bool{}}})
}

func (concise) Init(logr.RuntimeInfo)    {}
func (c concise) Enabled(level int) bool { return c.next.V(level).Enabled() }

func (c concise) WithName(name string) logr.LogSink {
	c.next, c.values = c.next.WithName(name), c.values+name
	return c
}

func (c concise) WithValues(keysAndValues ...any) logr.LogSink {
	c.next, c.values = c.next.WithValues(keysAndValues...), c.values+spell(keysAndValues)
	return c
}

// Info leaves out the libraries' lines, which say that things start and stop.
func (c concise) Info(level int, msg string, keysAndValues ...any) {
	if !fromLibrary() && c.shown.isNew(msg+c.values+spell(keysAndValues)) {
		c.next.V(level).Info(msg, keysAndValues...)
	}
}

// Error leaves out what the libraries say of a stop, and of a panic, which fails the test with its stack.
func (c concise) Error(err error, msg string, keysAndValues ...any) {
	text := fmt.Sprint(err)
	if fromLibrary() && (errors.Is(err, context.Canceled) || strings.HasPrefix(text, "panic: ") || strings.HasPrefix(msg, "Observed a panic")) {
		return
	}
	if c.shown.isNew(msg + text + c.values + spell(keysAndValues)) {
		c.next.Error(err, msg, keysAndValues...)
	}
}

// spell leaves out the value that differs for every reconcile.
func spell(keysAndValues []any) string {
	var text strings.Builder
	for pair := range slices.Chunk(keysAndValues, 2) {
		if pair[0] != "reconcileID" {
			fmt.Fprint(&text, pair)
		}
	}
	return text.String()
}

// fromLibrary reports whether the line that is being logged is controller-runtime's or client-go's.
func fromLibrary() bool {
	var pcs [32]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs[:])])
	for {
		frame, more := frames.Next()
		isIn := func(prefixes ...string) bool {
			return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) })
		}
		if !more || !isIn("github.com/go-logr/", "k8s.io/klog/", "sigs.k8s.io/controller-runtime/pkg/log.", "github.com/steadyenv/steadyenv/internal/", "sync.", "internal/") {
			return isIn("sigs.k8s.io/controller-runtime/", "k8s.io/client-go/", "k8s.io/apimachinery/")
		}
	}
}

// shown has the lines since the test's last write. A retry only repeats those.
type shown struct {
	log *history.Log

	mu      sync.Mutex
	checked history.Seq
	lines   map[string]bool
}

func (s *shown) isNew(line string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	records, _ := s.log.Since(s.checked)
	for _, r := range records {
		s.checked = r.Seq
		if r.Request != nil && r.Request.IsWrite() && r.Actor.Role == history.Test || len(s.lines) > Lines {
			clear(s.lines)
		}
	}
	isNew := !s.lines[line]
	s.lines[line] = true
	return isNew
}
