// Package journal keeps an operator's log.
package journal

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/api/tap"

	"github.com/go-logr/logr"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/steadyenv/steadyenv/internal/base/logs"
)

const (
	// Lines is how many are returned at most.
	Lines     = 10000
	verbosity = 4
)

// Journal is an operator's log: in the history, in a file, and in the test's output.
type Journal struct {
	own, output  logr.Logger
	sharesOutput bool
	// open is held for reading while a line is written, so that none reaches
	// the output after close, when its test may be over.
	open   sync.RWMutex
	closed bool

	tap  *tap.Tap
	file *os.File

	mu sync.Mutex
	// lines are kept here too, since a busy history forgets them sooner.
	lines []string
}

// Open appends to the file at path, and also logs to the logger in ctx, without the values of Secrets.
func Open(ctx context.Context, path string, t *tap.Tap, hider secrets.Hider) (*Journal, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	j := &Journal{tap: t, file: file, output: newConcise(logr.FromContextOrDiscard(ctx), t.History(), hider), sharesOutput: logs.SharesOutput(ctx)}
	j.own = logs.Lines(verbosity, j.write)
	journals.Store(j, nil)
	return j, nil
}

func (j *Journal) write(line string) {
	j.tap.Record(history.Record{Line: &history.Line{Text: line}})
	_, _ = fmt.Fprintln(j.file, time.Now().Format("15:04:05.000"), line) // a full disk is no failure of the operator
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines[max(0, len(j.lines)+1-Lines):], line)
}

// Lines returns the most recent lines of the log.
func (j *Journal) Lines() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.lines)
}

// LastErrors returns the last few lines that report an error.
func (j *Journal) LastErrors() []string {
	lines := slices.DeleteFunc(j.Lines(), func(line string) bool { return !strings.Contains(line, "error: ") })
	return lines[max(0, len(lines)-3):]
}

// Close drops all later lines.
func (j *Journal) Close() error {
	journals.Delete(j)
	j.open.Lock()
	defer j.open.Unlock()
	j.closed = true
	return j.file.Close()
}

// each hands write the journal's loggers, unless it is closed.
func (j *Journal) each(write func(logr.Logger), withOutput bool) {
	j.open.RLock()
	defer j.open.RUnlock()
	if j.closed {
		return
	}
	write(j.own)
	if withOutput {
		write(j.output)
	}
}

// Logger returns one that writes to the journal and to the user's logger, or
// else to the global one that the user has set.
func (j *Journal) Logger(user logr.Logger) logr.Logger {
	if ours := ownGlobalLogger(); user.GetSink() == nil && !ours {
		user = logf.Log
	}
	withOutput := !j.sharesOutput || !user.Enabled()
	if !withOutput {
		// It stands in for the test's output, which every Reset would fill with the manager's stop and start.
		user = logs.Skipping(user, func() bool {
			_, isLibrary := origin()
			return isLibrary
		})
	}
	return logr.New(logs.FanOut(func(write func(logr.Logger)) {
		j.each(write, withOutput)
		write(user)
	}))
}

var journals sync.Map // the set of open journals

// ownGlobalLogger sends controller-runtime's global log to the running
// operators, unless the user has set a logger: only the first one set counts.
// Package-level loggers do not say whose line it is, so every operator gets it.
var ownGlobalLogger = sync.OnceValue(func() bool {
	var asked sync.Once
	ours := false
	logf.SetLogger(logr.New(logs.FanOut(func(write func(logr.Logger)) {
		asked.Do(func() { ours = true })
		journals.Range(func(j, _ any) bool {
			j.(*Journal).each(write, true)
			return true
		})
	})))
	logf.Log.Enabled()
	asked.Do(func() {})
	return ours
})
