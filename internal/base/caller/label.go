package caller

import (
	"context"
	"runtime/pprof"
)

// LabelKey is the profiler label of the goroutines that are steadyenv's or an operator's, and not the suite's own.
const LabelKey = "steadyenv-replica"

// Labelled calls fn, and gives the label to the goroutines that fn starts. The caller has no label afterwards.
func Labelled(label string, fn func()) {
	pprof.Do(context.Background(), pprof.Labels(LabelKey, label), func(context.Context) { fn() })
}
