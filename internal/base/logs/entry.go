package logs

import (
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
)

// Entry is one call of a logger's Info or Error.
type Entry struct {
	// Names and Values are those that the logger has been given, and Pairs are the call's own keys and values.
	Names         []string
	Values, Pairs []any
	Message       string
	// Level is 0 for an error, whose Err may be nil.
	Level   int
	IsError bool
	Err     error

	depth int
}

// String returns the entry as one readable line. The message comes first and unquoted, in place of funcr's "msg" pair.
func (e Entry) String() string {
	format := funcr.NewFormatter(funcr.Options{LogInfoLevel: new(string)})
	format.AddValues(e.Values)
	var pairs string
	if e.IsError {
		e.Message = "error: " + e.Message
		_, pairs = format.FormatError(e.Err, "", e.Pairs)
	} else {
		_, pairs = format.FormatInfo(e.Level, "", e.Pairs)
	}
	if len(e.Names) > 0 {
		e.Message = strings.Join(e.Names, "/") + ": " + e.Message
	}
	return e.Message + strings.TrimPrefix(pairs, `"msg"=""`)
}

// ownFrames lie between the user's call and that of the next logger: our logger's method, the sink's, write and PassTo.
const ownFrames = 4

// PassTo repeats the call on another logger. That logger sees the right caller if the write function of [Func] calls PassTo directly.
func (e Entry) PassTo(l logr.Logger) {
	if !e.IsError && !l.V(e.Level).Enabled() {
		return
	}
	for _, name := range e.Names {
		l = l.WithName(name)
	}
	// The depth comes last, since controller-runtime's global logger ignores it, and the loggers derived from that one do not.
	l = l.WithValues(e.Values...).WithCallDepth(ownFrames + e.depth)
	if e.IsError {
		l.Error(e.Err, e.Message, e.Pairs...)
	} else {
		l.V(e.Level).Info(e.Message, e.Pairs...)
	}
}

// Func returns a logger that calls write for each error, and for each line of a level that is enabled.
func Func(enabled func(level int) bool, write func(Entry)) logr.Logger {
	return logr.New(sink{enabled: enabled, write: write})
}

// Lines returns a logger that hands write one readable line for each entry up to the given verbosity.
func Lines(verbosity int, write func(line string)) logr.Logger {
	return Func(func(level int) bool { return level <= verbosity }, func(e Entry) { write(e.String()) })
}

type sink struct {
	entry   Entry
	enabled func(level int) bool
	write   func(Entry)
}

func (sink) Init(logr.RuntimeInfo)    {}
func (s sink) Enabled(level int) bool { return s.enabled(level) }

func (s sink) Info(level int, msg string, keysAndValues ...any) {
	s.entry.Level, s.entry.Message, s.entry.Pairs = level, msg, keysAndValues
	s.write(s.entry)
}

func (s sink) Error(err error, msg string, keysAndValues ...any) {
	s.entry.IsError, s.entry.Err, s.entry.Message, s.entry.Pairs = true, err, msg, keysAndValues
	s.write(s.entry)
}

func (s sink) WithCallDepth(depth int) logr.LogSink {
	s.entry.depth += depth
	return s
}

func (s sink) WithName(name string) logr.LogSink {
	s.entry.Names = append(slices.Clip(s.entry.Names), name)
	return s
}

func (s sink) WithValues(keysAndValues ...any) logr.LogSink {
	s.entry.Values = append(slices.Clip(s.entry.Values), keysAndValues...)
	return s
}
