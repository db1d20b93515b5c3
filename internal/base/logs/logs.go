// Package logs writes progress and warnings to the logger in a context.
package logs

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
)

// Info logs progress, if the context has a logger.
func Info(ctx context.Context, msg string, keysAndValues ...any) {
	logr.FromContextOrDiscard(ctx).Info(msg, keysAndValues...)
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

// Lines returns a logger that hands write one readable line for each entry up
// to the given verbosity.
func Lines(verbosity int, write func(line string)) logr.Logger {
	return logr.New(lineSink{funcr.NewFormatter(funcr.Options{Verbosity: verbosity, LogInfoLevel: new(string)}), write})
}

type lineSink struct {
	format funcr.Formatter
	write  func(string)
}

func (lineSink) Init(logr.RuntimeInfo)    {}
func (s lineSink) Enabled(level int) bool { return s.format.Enabled(level) }

func (s lineSink) WithName(name string) logr.LogSink {
	s.format.AddName(name)
	return s
}

func (s lineSink) WithValues(keysAndValues ...any) logr.LogSink {
	s.format.AddValues(keysAndValues)
	return s
}

func (s lineSink) Info(level int, msg string, keysAndValues ...any) {
	name, values := s.format.FormatInfo(level, "", keysAndValues)
	s.emit(name, msg, values)
}

func (s lineSink) Error(err error, msg string, keysAndValues ...any) {
	name, values := s.format.FormatError(err, "", keysAndValues)
	s.emit(name, "error: "+msg, values)
}

// emit puts the message first and unquoted, in place of funcr's "msg" pair.
func (s lineSink) emit(name, msg, values string) {
	if name != "" {
		msg = name + ": " + msg
	}
	s.write(msg + strings.TrimPrefix(values, `"msg"=""`))
}
