package journal

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
)

// concise passes on the lines that are worth a place in a test's output, without the values of Secrets.
type concise struct {
	next logr.Logger
	// values are the logger's, as text.
	values string
	shown  *shown
	hider  secrets.Hider
}

func newConcise(next logr.Logger, log *history.Log, hider secrets.Hider) logr.Logger {
	return logr.New(concise{next: next, hider: hider, shown: &shown{log: log, checked: history.Now(), lines: map[string]history.Seq{}}})
}

func (concise) Init(logr.RuntimeInfo)    {}
func (c concise) Enabled(level int) bool { return c.next.V(level).Enabled() }

func (c concise) WithName(name string) logr.LogSink {
	c.next, c.values = c.next.WithName(name), c.values+name
	return c
}

func (c concise) WithValues(keysAndValues ...any) logr.LogSink {
	for pair := range slices.Chunk(keysAndValues, 2) {
		// The log file has these, which take up half of a line. The ID also differs for every retry.
		if pair[0] != "reconcileID" && pair[0] != "controllerGroup" && pair[0] != "controllerKind" {
			c.next, c.values = c.next.WithValues(c.hideAll(pair)...), c.values+fmt.Sprint(pair)
		}
	}
	return c
}

// Info leaves out the libraries' lines, which say that things start and stop.
func (c concise) Info(level int, msg string, keysAndValues ...any) {
	if place, isLibrary := origin(); !isLibrary && c.shown.isNew(msg+c.values+fmt.Sprintln(keysAndValues...)) {
		c.next.V(level).Info(c.hider.Hide(msg)+" ("+place+")", c.hideAll(keysAndValues)...)
	}
}

// Error leaves out what the libraries say of a stop, and of a panic, which fails the test with its stack.
func (c concise) Error(err error, msg string, keysAndValues ...any) {
	text := fmt.Sprint(err)
	place, isLibrary := origin()
	if isLibrary && (errors.Is(err, context.Canceled) || strings.HasPrefix(text, "panic: ") || strings.HasPrefix(msg, "Observed a panic")) {
		return
	}
	if c.shown.isNew(msg + text + c.values + fmt.Sprintln(keysAndValues...)) {
		c.next.Error(c.hider.Wrap(err), c.hider.Hide(msg)+" ("+place+")", c.hideAll(keysAndValues)...)
	}
}

// hideAll replaces each value that shows a Secret's by its text without that. The others keep their types for the next logger.
func (c concise) hideAll(keysAndValues []any) []any {
	safe := slices.Clone(keysAndValues)
	for i := 1; i < len(safe); i += 2 {
		_, text := funcr.NewFormatter(funcr.Options{}).FormatInfo(0, "", []any{"value", safe[i]})
		_, text, _ = strings.Cut(text, `"value"=`)
		if hidden := c.hider.Hide(text); hidden != text {
			safe[i] = strings.Trim(hidden, `"`)
		}
	}
	return safe
}

// origin returns the code that is logging a line, and whether that is controller-runtime's or client-go's.
func origin() (place string, isLibrary bool) {
	var pcs [32]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs[:])])
	for {
		frame, more := frames.Next()
		isIn := func(prefixes ...string) bool {
			return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) })
		}
		if !more || !isIn("github.com/go-logr/", "k8s.io/klog/", "sigs.k8s.io/controller-runtime/pkg/log.", "github.com/steadyenv/steadyenv/internal/", "sync.", "internal/") {
			return fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line), isIn("sigs.k8s.io/controller-runtime/", "k8s.io/client-go/", "k8s.io/apimachinery/")
		}
	}
}

// shown knows which lines have been passed on since the test began its last write. A retry only repeats those.
type shown struct {
	log *history.Log

	mu                 sync.Mutex
	checked, lastWrite history.Seq
	lines              map[string]history.Seq
}

func (s *shown) isNew(line string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	records, _ := s.log.Since(s.checked)
	for _, r := range records {
		s.checked = r.Seq
		if r.Request != nil && r.Request.IsWrite() && r.Actor.Role == history.Test {
			s.lastWrite = r.Request.Began
		}
	}
	if s.lines[line] > s.lastWrite {
		return false
	}
	if len(s.lines) > Lines {
		clear(s.lines)
	}
	s.lines[line] = history.Now()
	return true
}
