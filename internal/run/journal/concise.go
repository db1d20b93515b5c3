package journal

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr/funcr"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/caller"
	"github.com/steadyenv/steadyenv/internal/base/logs"
)

// show passes an entry on to the test's output if it is worth a place there, without the values of Secrets.
func (j *Journal) show(e logs.Entry) {
	place, isLibrary := origin()
	if isLibrary && isRoutine(e) {
		return
	}
	var values []any
	for pair := range slices.Chunk(e.Values, 2) {
		// These take up half of a line, and the log file has them. The ID also differs for every retry.
		if pair[0] != "reconcileID" && pair[0] != "controllerGroup" && pair[0] != "controllerKind" {
			values = append(values, pair...)
		}
	}
	e.Values = values
	if j.shown.isNew(e.String()) {
		e.Message, e.Err = j.hider.Hide(e.Message)+" ("+place+")", j.hider.Wrap(e.Err)
		e.Values, e.Pairs = j.hideAll(e.Values), j.hideAll(e.Pairs)
		e.PassTo(j.output)
	}
}

// isRoutine reports whether a library's entry only says that something starts or stops, or has panicked.
// A panic fails the test with its stack anyway.
func isRoutine(e logs.Entry) bool {
	return !e.IsError || errors.Is(e.Err, context.Canceled) ||
		strings.HasPrefix(fmt.Sprint(e.Err), "panic: ") || strings.HasPrefix(e.Message, "Observed a panic")
}

// hideAll replaces each value that shows a Secret's by its text without that. The others keep their types for the next logger.
func (j *Journal) hideAll(keysAndValues []any) []any {
	safe := slices.Clone(keysAndValues)
	for i := 1; i < len(safe); i += 2 {
		_, text := funcr.NewFormatter(funcr.Options{}).FormatInfo(0, "", []any{"value", safe[i]})
		_, text, _ = strings.Cut(text, `"value"=`)
		if hidden := j.hider.Hide(text); hidden != text {
			safe[i] = strings.Trim(hidden, `"`)
		}
	}
	return safe
}

// origin returns the code that is logging a line, and whether that is controller-runtime's or client-go's.
func origin() (place string, isLibrary bool) {
	frame := caller.Beyond(1, "github.com/go-logr/", "k8s.io/klog/", "sigs.k8s.io/controller-runtime/pkg/log.", "github.com/steadyenv/steadyenv/internal/", "sync.", "internal/")
	isLibrary = caller.HasAnyPrefix(frame.Function, "sigs.k8s.io/controller-runtime/", "k8s.io/client-go/", "k8s.io/apimachinery/")
	return fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line), isLibrary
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
