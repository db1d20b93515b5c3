// Package caller finds the user's code on the stack.
package caller

import (
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
)

const module = "github.com/steadyenv/steadyenv/"

// libraries begin the names of the functions that stand between a user's code and a request.
var libraries = []string{
	"net/http", "runtime.", "reflect.", "sync.", "testing.", "golang.org/x/", "github.com/onsi/",
	"k8s.io/api", "k8s.io/client-go/", "sigs.k8s.io/controller-runtime/",
}

// IsLibrary reports whether a function, in a file, is Go's, Kubernetes' or this module's, and not the user's.
func IsLibrary(function, file string) bool {
	if ours, ok := strings.CutPrefix(function, module); ok {
		return !strings.HasPrefix(ours, "examples/") && !strings.HasSuffix(file, "_test.go")
	}
	return HasAnyPrefix(function, libraries...)
}

var places sync.Map // for each program counter, its place or ""

// Source returns the file and line of the innermost call that is in no library, or "".
func Source() string {
	var pcs [48]uintptr
	for _, pc := range pcs[:runtime.Callers(2, pcs[:])] {
		place, known := places.Load(pc)
		if !known {
			place = placeOf(pc)
			places.Store(pc, place)
		}
		if place != "" {
			return place.(string)
		}
	}
	return ""
}

func placeOf(pc uintptr) string {
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	// A generated client says no more about a request than client-go does.
	if IsLibrary(frame.Function, frame.File) || strings.Contains(frame.Function, "/clientset/") {
		return ""
	}
	return fmt.Sprintf("%s:%d", frame.File, frame.Line)
}

// Beyond returns the innermost frame whose function begins with none of the prefixes, or else the last one that it has read.
// It first passes over skip frames, of which the first is that of its caller.
func Beyond(skip int, prefixes ...string) runtime.Frame {
	var pcs [32]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2+skip, pcs[:])])
	for {
		if frame, more := frames.Next(); !more || !HasAnyPrefix(frame.Function, prefixes...) {
			return frame
		}
	}
}

// HasAnyPrefix reports whether a text, such as a function's name, begins with one of the prefixes.
func HasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// Goroutine returns the id of the calling goroutine.
func Goroutine() (id uint64) {
	var header [40]byte
	_, _ = fmt.Sscanf(string(header[:runtime.Stack(header[:], false)]), "goroutine %d", &id) // every trace begins like that
	return id
}

// LabelKey is the profiler label of the goroutines that are steadyenv's or an operator's, and not the suite's own.
const LabelKey = "steadyenv-replica"

// Labelled calls fn, and gives the label to the goroutines that fn starts. The caller has no label afterwards.
func Labelled(label string, fn func()) {
	pprof.Do(context.Background(), pprof.Labels(LabelKey, label), func(context.Context) { fn() })
}
