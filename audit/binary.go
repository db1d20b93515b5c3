package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/search"
)

// loggedPanic is one that a binary's controller-runtime has recovered from, and that shows only in its log.
type loggedPanic struct{ value, location string }

func (p *loggedPanic) Error() string { return "panic: " + p.value + ", at " + p.location }

// logReader follows the log of the binary that runs on each cluster. It is safe for concurrent use.
type logReader struct {
	mu      sync.Mutex
	cursors map[*cluster.Cluster]*logCursor
}

type logCursor struct {
	// read has the size of each log file when it was last looked at.
	read    map[string]int64
	failing bool
}

// begin passes over what earlier runs have logged.
func (l *logReader) begin(_ context.Context, t *search.Trial) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &logCursor{read: map[string]int64{}}
	l.cursors[t.Cluster] = c
	entries, err := os.ReadDir(t.Cluster.LogDir())
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			c.read[entry.Name()] = info.Size()
		}
	}
	return err
}

func (c *logCursor) newLines(t *search.Trial) (lines []string) {
	entries, _ := os.ReadDir(t.Cluster.LogDir()) // gone if the cluster has stopped
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, kube.Slug(t.Operator().Name(), 60)+"-") {
			data, _ := child.ReadTail(filepath.Join(t.Cluster.LogDir(), name), c.read[name], 16<<20)
			c.read[name] += int64(len(data))
			lines = append(lines, strings.Split(string(data), "\n")...)
		}
	}
	return lines
}

// A reconcile has failed this often in a row before its back-off is long enough for the binary to seem idle.
const failuresBeforeSilence = 5

// catchUp returns a panic among the new lines. If they show a reconcile that keeps failing, or no longer, it adds that to the history.
func (l *logReader) catchUp(t *search.Trial) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.cursors[t.Cluster]
	lines := c.newLines(t)
	failure, repeats := "", 0
	for i, line := range lines {
		if strings.Contains(line, "Observed a panic") {
			return &loggedPanic{cmp.Or(logValue(line, "panic"), line), panicLocation(strings.Join(lines[i:min(i+60, len(lines))], "\n"))}
		}
		if text := logValue(line, "error"); strings.Contains(line, "Reconciler error") && !strings.Contains(text, "the object has been modified") {
			repeats++
			if text != failure {
				failure, repeats = text, 1
			}
		}
	}
	if repeats < failuresBeforeSilence {
		failure = ""
	}
	if failure != "" || c.failing {
		recorder := tap.Of(t.Operator())
		began := recorder.Record(history.Record{Reconcile: &history.Reconcile{Controller: "a controller", Key: "the key in its log"}})
		recorder.Record(history.Record{Result: &history.Result{Reconcile: began.Seq, Error: failure, Terminal: true}})
	}
	c.failing = failure != ""
	return nil
}

// logValue returns a quoted value of a line that zap or klog has written.
func logValue(line, key string) (value string) {
	if match := regexp.MustCompile(`(?:"` + key + `": ?| (?:` + key + `|err)=)("(?:[^"\\]|\\.)*")`).FindStringSubmatch(line); match != nil {
		_ = json.Unmarshal([]byte(match[1]), &value) // the line is used whole if that fails
	}
	return value
}

var frame = regexp.MustCompile(`[\w./@-]+\.go:\d+`)

// panicLocation returns the first frame after the runtime's own, in a stack that may be quoted.
func panicLocation(stack string) string {
	_, below, _ := strings.Cut(strings.ReplaceAll(stack, `\t`, " "), "runtime/panic.go")
	for _, location := range frame.FindAllString(below, -1) {
		if !strings.Contains(location, "runtime/") || strings.Contains(location, "controller-runtime") {
			return location
		}
	}
	return "an unknown place"
}
