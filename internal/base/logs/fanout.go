package logs

import (
	"slices"

	"github.com/go-logr/logr"
)

// FanOut returns a sink that writes to whichever loggers targets yields at the
// time. Those that targets itself hands to write see the right caller.
func FanOut(targets func(write func(logr.Logger))) logr.LogSink { return fanOut{targets: targets} }

// Skipping returns a logger that leaves out the lines of verbosity 0 for which skip is true, and no error.
func Skipping(l logr.Logger, skip func() bool) logr.Logger {
	return logr.New(fanOut{targets: func(write func(logr.Logger)) { write(l) }, skip: skip})
}

type fanOut struct {
	skip    func() bool // optional
	targets func(write func(logr.Logger))
	names   []string
	values  []any
	depth   int
}

// ownFrames are the logger's method, the sink's, targets and write.
const ownFrames = 4

func (fanOut) Init(logr.RuntimeInfo) {}

func (f fanOut) Enabled(level int) (enabled bool) {
	f.targets(func(l logr.Logger) { enabled = enabled || l.V(level).Enabled() })
	return enabled
}

func (f fanOut) Info(level int, msg string, keysAndValues ...any) {
	if level == 0 && f.skip != nil && f.skip() {
		return
	}
	f.targets(func(l logr.Logger) {
		l = l.V(level)
		if l.Enabled() {
			f.dress(l).Info(msg, keysAndValues...)
		}
	})
}

func (f fanOut) Error(err error, msg string, keysAndValues ...any) {
	f.targets(func(l logr.Logger) { f.dress(l).Error(err, msg, keysAndValues...) })
}

func (f fanOut) dress(l logr.Logger) logr.Logger {
	for _, name := range f.names {
		l = l.WithName(name)
	}
	// In this order, since controller-runtime's global logger takes no depth, and what it derives does.
	return l.WithValues(f.values...).WithCallDepth(ownFrames + f.depth)
}

func (f fanOut) WithCallDepth(depth int) logr.LogSink {
	f.depth += depth
	return f
}

func (f fanOut) WithName(name string) logr.LogSink {
	f.names = append(slices.Clip(f.names), name)
	return f
}

func (f fanOut) WithValues(keysAndValues ...any) logr.LogSink {
	f.values = append(slices.Clip(f.values), keysAndValues...)
	return f
}
