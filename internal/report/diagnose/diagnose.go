// Package diagnose says what is known when a test fails, and saves the evidence.
package diagnose

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

const (
	linesEach = 5
	lineWidth = 400
	timeLimit = 20 * time.Second
)

// Report saves a test's artifacts, and returns a few lines that point to them,
// or "" if the test has to do with nothing of ours. ownDir returns the test's
// own directory for artifacts, or "".
func Report(o *blame.Owner, ownDir func() string) string {
	subjects := o.Subjects()
	if len(subjects) == 0 {
		return ""
	}
	ctx, cancel := poll.Within(context.Background(), timeLimit)
	defer cancel()
	// What has failed outright is the likeliest cause, whichever cluster it is on.
	var failures, findings []string
	for _, s := range subjects {
		failures = append(failures, prefixed(s.Evidence.Name(), last(s.Log.Summary(o)))...)
		findings = append(findings, prefixed(s.Evidence.Name(), s.Evidence.Findings(ctx))...)
	}
	lines := distinct(append(failures, findings...))
	if len(lines) == 0 {
		lines = append(lines, "no dead server, panic, failed webhook call, denied request or Warning event")
	}
	var out strings.Builder
	out.WriteString("steadyenv diagnostics:")
	for _, line := range lines {
		fmt.Fprintf(&out, "\n  %.*s", lineWidth, line)
	}
	dir, err := save(ctx, o.Name, ownDir, subjects)
	if dir != "" {
		out.WriteString("\n  logs and objects: " + dir)
	}
	if err != nil {
		fmt.Fprintf(&out, "\n  not all could be saved: %.*s", lineWidth, err)
	}
	return out.String()
}

func prefixed(name string, lines []string) (out []string) {
	for _, line := range lines {
		out = append(out, name+": "+line)
	}
	return out
}

func last(lines []string) []string { return lines[max(0, len(lines)-linesEach):] }

func distinct(lines []string) []string {
	seen := sets.New[string]()
	return slices.DeleteFunc(lines, func(line string) bool {
		defer seen.Insert(line)
		return seen.Has(line)
	})
}

// Notes is the evidence of something that has a few lines to say, and perhaps a file to save.
type Notes struct {
	Subject string
	Lines   func() []string
	File    func() string // returns its content; optional
}

// Name implements [blame.Evidence].
func (n Notes) Name() string { return n.Subject }

// FromNow implements [blame.Evidence].
func (n Notes) FromNow() blame.Evidence { return n }

// Findings implements [blame.Evidence].
func (n Notes) Findings(context.Context) []string { return n.Lines() }

// Save implements [blame.Evidence].
func (n Notes) Save(_ context.Context, path string) error {
	if n.File == nil {
		return nil
	}
	return os.WriteFile(path+".log", []byte(n.File()), 0o600)
}
