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

	"github.com/go-logr/logr"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/locked"
	"github.com/steadyenv/steadyenv/internal/base/logs"
)

const (
	// Lines is how many are returned at most.
	Lines     = 10000
	verbosity = 4
)

// Journal is an operator's log: in the history, in a file, and in the test's output.
type Journal struct {
	output       logr.Logger
	sharesOutput bool
	shown        shown
	hider        secrets.Hider
	// open is held for reading while a line is written, so that none reaches
	// the output after close, when its test may be over.
	open   sync.RWMutex
	closed bool

	tap  *tap.Tap
	file *os.File

	// lines are kept here too, since a busy history forgets them sooner. They are only ever appended to.
	lines locked.Value[[]string]
}

// Open appends to the file at path, and also logs to the logger in ctx, without the values of Secrets.
func Open(ctx context.Context, path string, t *tap.Tap, hider secrets.Hider) (*Journal, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	j := &Journal{
		tap: t, file: file, output: logr.FromContextOrDiscard(ctx), sharesOutput: logs.SharesOutput(ctx), hider: hider,
		shown: shown{log: t.History(), checked: history.Now(), lines: map[string]history.Seq{}},
	}
	journals.Store(j, nil)
	return j, nil
}

func (j *Journal) write(line string) {
	j.tap.Record(history.Record{Line: &history.Line{Text: line}})
	_, _ = fmt.Fprintln(j.file, time.Now().Format("15:04:05.000"), line) // a full disk is no failure of the operator
	j.lines.Update(func(lines *[]string) { *lines = append((*lines)[max(0, len(*lines)+1-Lines):], line) })
}

// Lines returns the most recent lines of the log.
func (j *Journal) Lines() []string { return slices.Clone(j.lines.Load()) }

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

// wants reports whether the journal or the test's output takes the lines of a level.
func (j *Journal) wants(level int) bool { return level <= verbosity || j.output.V(level).Enabled() }

// take keeps an entry, unless the journal is closed.
func (j *Journal) take(e logs.Entry, withOutput bool) {
	j.open.RLock()
	defer j.open.RUnlock()
	if !j.closed && e.Level <= verbosity {
		j.write(e.String())
	}
	if !j.closed && withOutput && (e.IsError || j.output.V(e.Level).Enabled()) {
		j.show(e)
	}
}

// Logger returns one that writes to the journal and to the user's logger, or
// else to the global one that the user has set.
func (j *Journal) Logger(user logr.Logger) logr.Logger {
	if ours := ownGlobalLogger(); user.GetSink() == nil && !ours {
		user = logf.Log
	}
	withOutput := !j.sharesOutput || !user.Enabled()
	return logs.Func(func(level int) bool { return j.wants(level) || user.V(level).Enabled() }, func(e logs.Entry) {
		j.take(e, withOutput)
		// If the user's logger stands in for the test's output, every Reset would fill it with the manager's stop and start.
		if !withOutput && !e.IsError && e.Level == 0 {
			if _, isLibrary := origin(); isLibrary {
				return
			}
		}
		e.PassTo(user)
	})
}

var journals sync.Map // the set of open journals

// ownGlobalLogger sends controller-runtime's global log to the running
// operators, unless the user has set a logger: only the first one set counts.
// Package-level loggers do not say whose line it is, so every operator gets it.
var ownGlobalLogger = sync.OnceValue(func() bool {
	var asked sync.Once
	ours := false
	logf.SetLogger(logs.Func(func(level int) (wanted bool) {
		asked.Do(func() { ours = true })
		for j := range journals.Range {
			wanted = wanted || j.(*Journal).wants(level)
		}
		return wanted
	}, func(e logs.Entry) {
		for j := range journals.Range {
			j.(*Journal).take(e, true)
		}
	}))
	// controller-runtime does not tell whether it has taken our logger. If it has, this call reaches the function above.
	logf.Log.Enabled()
	asked.Do(func() {})
	return ours
})
