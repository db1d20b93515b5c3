package search

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/report/always"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/run/replica"
	"github.com/steadyenv/steadyenv/operator"
)

const (
	// maxExits bounds how often an operator that exits is started again in one run.
	maxExits = 3
	// keyWidth bounds the part of an error that tells it from others.
	keyWidth = 200
	// panicLines is how much of a stack is shown.
	panicLines = 16
)

func isPanic(err error) bool {
	return errors.Is(err, operator.ErrPanic) || err != nil && child.ShowsCrash(err.Error())
}

func isExit(err error) bool {
	return (errors.Is(err, replica.ErrExited) || errors.As(err, new(*exec.ExitError))) && !isPanic(err)
}

// mayExit counts an exit, and reports whether a fault excuses it.
func (t *Trial) mayExit() bool {
	t.exits++
	return t.exits <= maxExits && slices.ContainsFunc(t.injections, func(i *fault.Injection) bool { return i.Hits() > 0 })
}

// restartAfterExit reports whether the operator has met a fault by exiting, which is a right way, and has been started again.
func (t *Trial) restartAfterExit(ctx context.Context) bool {
	t.claimFailures()
	if len(t.errs) != 1 || !isExit(t.errs[0]) || !t.mayExit() {
		return false
	}
	t.errs = nil
	_ = t.Restart(ctx) // a restart that fails is among the operator's failures
	return true
}

// claimFailures takes over what has gone wrong in the operator so far.
func (t *Trial) claimFailures() {
	if t.lab.handle == nil {
		return
	}
	if joined, ok := blame.Of(t.lab.handle).Claim().(interface{ Unwrap() []error }); ok {
		t.errs = append(t.errs, joined.Unwrap()...)
	}
}

// judgeStep records the failures of the step that has ended. The operator's own come first, since the others follow from them.
func (t *Trial) judgeStep(failed, stuck error) {
	r := &t.recording
	t.claimFailures()
	r.Err = errors.Join(failed, stuck)
	for _, err := range t.errs {
		t.failOperator(err)
	}
	switch {
	case len(t.errs) > 0:
	case errors.Is(failed, ErrSkip):
		r.Skipped = true
	case failed != nil && r.Last() == 0:
		t.failOperator(failed)
	case failed != nil:
		t.fail(r.StepName(r.Last())+" failed", Stuck, failed)
	case stuck != nil:
		t.failToSettle(stuck)
	}
	t.errs = nil
}

var goPanic = regexp.MustCompile(`(?m)(panic|fatal error): .*$`)

// deniedUser is left out of a key, with the object and its namespace: the name may be drawn, and one missing permission is one cause.
var deniedUser = regexp.MustCompile(`\S+(?: "[^"]*")? is forbidden: User "[^"]*" (cannot \w+ resource "[^"]*" in API group "[^"]*").*`)

func (t *Trial) failOperator(err error) {
	var panicked *catch.Panic
	d := Difference{Grade: Panicked, Certain: true, Text: "the operator panicked: " + firstLines(err.Error(), panicLines)}
	switch {
	case errors.As(err, &panicked):
		d.Key = fmt.Sprintf("the operator panicked at %s: %v", path.Base(panicked.Location), panicked.Value)
		d.Text = fmt.Sprintf("the operator panicked in %s: %v\nat %s", panicked.Where, panicked.Value, panicked.Location)
	case isPanic(err):
		d.Key = "the operator panicked: " + goPanic.FindString(err.Error())
	default:
		// The name of a pool's cluster is not the same in every run.
		text := strings.ReplaceAll(err.Error(), fmt.Sprintf(" on cluster %q", t.Cluster.Name()), "")
		d = Difference{Grade: Stuck, Key: "the operator failed: " + deniedUser.ReplaceAllString(firstLines(text, 1), "$1"), Text: "the operator failed: " + text}
	}
	t.add(d)
}

// failToSettle names the error of a reconcile that keeps failing, where there is one.
func (t *Trial) failToSettle(err error) {
	results, before := t.recording.lastResults(), len(t.recording.Failures)
	if errors.Is(err, operator.ErrFailing) {
		for _, task := range slices.SortedFunc(maps.Keys(results), func(a, b task) int { return strings.Compare(a.controller+a.key, b.controller+b.key) }) {
			failure := results[task].Error
			expected := slices.ContainsFunc(t.lab.cfg.ExpectReconcileErrors, func(text string) bool { return strings.Contains(failure, text) })
			if failure != "" && !results[task].Terminal && !expected {
				t.add(Difference{
					Grade: Stuck, Key: fmt.Sprintf("%s keeps failing: %s", task.controller, failure),
					Text: fmt.Sprintf("the operator did not settle: %s keeps failing for %s: %s", task.controller, task.key, failure),
				})
			}
		}
	}
	if len(t.recording.Failures) == before {
		// What follows the cause has counts, times and the latest writes.
		cause, _, _ := strings.Cut(firstLines(err.Error(), 1), ";")
		t.add(Difference{Grade: Stuck, Key: "the operator did not settle: " + number.ReplaceAllString(cause, "N"), Text: "the operator did not settle: " + err.Error()})
	}
}

var number = regexp.MustCompile(`\b\d[\d.]*`)

func (t *Trial) failInvariant(v *always.Violation) {
	if v != nil {
		t.recording.Skipped = false
		t.add(Difference{Grade: Broken, Certain: true, Key: "Always failed: " + v.Err.Error(), Text: "Always failed: " + v.Error()})
	}
}

func (t *Trial) fail(what string, grade Grade, err error) {
	if err != nil {
		t.add(Difference{Grade: grade, Key: what + ": " + err.Error(), Text: what + ": " + err.Error()})
	}
}

// longNumber is such as an address, a port or a version, which differs from run to run.
var longNumber = regexp.MustCompile(`0x[0-9a-f]+|\b\d+(\.\d+){3}(:\d+)?|\b\d+(\.\d+)?[nµm]?s\b|[ "]\d{3,}\b`)

func (t *Trial) add(d Difference) {
	r := &t.recording
	d.Key = story.OneLine(longNumber.ReplaceAllStringFunc(t.lab.Plain(r, d.Key), func(found string) string {
		return found[:len(found)-len(strings.TrimLeft(found, ` "`))] + "N"
	}), keyWidth)
	if !slices.ContainsFunc(r.Failures, func(other Difference) bool { return other.Key == d.Key }) {
		r.Failures = append(r.Failures, d)
	}
}

// Plain returns a text of a run as it is in every run: without generated and drawn names, UIDs, times and the values of Secrets.
func (l *Lab) Plain(r *Recording, text string) string {
	return l.Names(r).PlainText(r.Story().Hide(text))
}

func firstLines(text string, n int) string {
	lines := strings.SplitN(text, "\n", n+1)
	return strings.Join(lines[:min(n, len(lines))], "\n")
}
