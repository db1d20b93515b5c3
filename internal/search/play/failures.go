package play

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/run/replica"
	"github.com/steadyenv/steadyenv/internal/run/settle"
	"github.com/steadyenv/steadyenv/internal/search/played"
	"github.com/steadyenv/steadyenv/operator"
)

const (
	// maxExits bounds how often an operator that exits is started again in one run.
	maxExits = 3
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
func (t *trial) mayExit() bool {
	t.exits++
	return t.exits <= maxExits && t.wasHit()
}

// restartAfterExit reports whether the operator has met a fault by exiting, which is a right way, and has been started again.
func (t *trial) restartAfterExit(ctx context.Context) bool {
	t.claimFailures()
	if len(t.errs) != 1 || !isExit(t.errs[0]) || !t.mayExit() {
		return false
	}
	t.errs = nil
	_ = t.restart(ctx) // a restart that fails is among the operator's failures
	return true
}

func claimed(program operator.Handle) []error {
	if joined, ok := blame.Of(program).Claim().(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()
	}
	return nil
}

// claimFailures takes over what has gone wrong in the operator so far.
func (t *trial) claimFailures() {
	if t.handle == nil {
		return
	}
	t.errs = append(t.errs, claimed(t.handle)...)
	for _, program := range t.cfg.Operator.Beside {
		for _, err := range claimed(program) {
			if isPanic(err) {
				t.errs = append(t.errs, err)
			} else {
				blame.Of(program).Add(err) // whoever stops the program hears of it
			}
		}
	}
	// An audit goes on after a denial that the operator gets over, which would otherwise end every run. A rule finds it in the records.
	t.errs = slices.DeleteFunc(t.errs, func(err error) bool {
		denied := denial.FindStringSubmatch(err.Error())
		isPutAside := t.plan.Pods != "" && denied != nil && !isExit(err) && !isPanic(err)
		if isPutAside && (denied[2] != "events" || denied[1] != "create" && denied[1] != "patch") {
			t.denials = append(t.denials, err)
		}
		return isPutAside
	})
}

// expectErrorsBeside declares for good the errors that the operator's other programs have had in this step.
// Before the first step those say nothing of a case, and are about what a test's cluster lacks.
func (t *trial) expectErrorsBeside() {
	records, _ := t.running.History().Since(t.recorded) // a reconcile that keeps failing is among the latest
	for _, program := range t.cfg.Operator.Beside {
		texts := sets.New[string]()
		for _, r := range records {
			if r.Result != nil && r.Result.Error != "" && r.Actor == tap.Of(program).Actor() {
				texts.Insert(r.Result.Error)
			}
		}
		for text := range texts {
			program.ExpectReconcileError(text)
		}
	}
}

// mayHaveFailed reports whether the operator may not have got through the present step, although it has settled.
func (t *trial) mayHaveFailed() bool {
	step := t.run.Last()
	return t.run.Blind && step > 0 || slices.ContainsFunc(t.run.Outcomes(step), func(o facts.Outcome) bool { return o.Error != "" })
}

func (t *trial) fail(f played.Failure) { t.run.Failures = append(t.run.Failures, f) }

// judgeStep records the failures of the step that has ended. The operator's own come first, since the others follow from them.
func (t *trial) judgeStep(failed, stuck error) {
	r := t.run
	t.claimFailures()
	if len(t.errs) > 0 || failed != nil || stuck != nil || t.mayHaveFailed() {
		t.errs = append(t.denials, t.errs...)
	}
	for _, err := range t.errs {
		t.fail(t.failureOf(err))
	}
	switch {
	case len(t.errs) > 0:
	case errors.Is(failed, errSkip):
		r.Skipped = strings.TrimPrefix(failed.Error(), errSkip.Error()+": ")
	case failed != nil && (r.Last() == 0 || isPanic(failed) && t.plan.Pods != ""):
		t.fail(t.failureOf(failed))
	case failed != nil:
		text := r.StepName(r.Last()) + " failed: " + failed.Error()
		t.fail(played.Failure{Kind: played.StepFailed, Detail: text, Text: text})
	case stuck != nil:
		t.fail(t.failureToSettle(stuck))
	}
	t.errs, t.denials = nil, nil
}

var (
	goPanic = regexp.MustCompile(`(?m)(?:panic|fatal error): (.*?)( \[recovered.*\])?$`)
	// frame matches a line of a goroutine's stack.
	frame = regexp.MustCompile(`(?m)^\s+(\S+\.go:\d+)`)
	// denial has the verb, the resource and the group of RBAC's refusal.
	denial = regexp.MustCompile(`cannot (\w+) resource "([^"]*)" in API group "([^"]*)"`)
)

// failureOf sorts one of the operator's own failures.
func (t *trial) failureOf(err error) played.Failure {
	// The name of a pool's cluster is not the same in every run.
	text := strings.ReplaceAll(err.Error(), fmt.Sprintf(" on cluster %q", t.cluster.Name()), "")
	f := played.Failure{Kind: played.Exited, Text: "the operator failed: " + text, Detail: firstLines(text, 1)}
	var panicked *catch.Panic
	switch denied := denial.FindStringSubmatch(text); {
	case errors.As(err, &panicked):
		f.Kind, f.Source, f.Detail = played.Panicked, panicked.Location, fmt.Sprint(panicked.Value)
		f.Text = fmt.Sprintf("the operator panicked in %s: %v\nat %s", panicked.Where, panicked.Value, panicked.Location)
		f.Focus = t.lastRecord(func(r *history.Record) bool { return r.Result != nil && facts.IsPanic(r.Result.Error) })
	case isPanic(err):
		f.Kind, f.Text = played.Panicked, "the operator panicked: "+firstLines(text, panicLines)
		value, source := crashIn(text)
		if f.Detail, f.Source = cmp.Or(value, f.Detail), source; source != "" {
			f.Text = fmt.Sprintf("the operator panicked, and exited: %s\nat %s", f.Detail, source)
		}
	case denied != nil && !isExit(err):
		f.Kind, f.Detail, f.Object.Resource = played.Denied, denied[1], strings.TrimSuffix(denied[2]+"."+denied[3], ".")
		f.Focus = t.lastRecord(func(r *history.Record) bool {
			return r.Request != nil && r.Request.Denied() && strings.Contains(text, r.Request.Message)
		})
		if request := t.run.At(f.Focus); request != nil {
			f.Source = request.Request.Source
		}
	}
	return f
}

// crashIn returns the value and the line of code of the panic in a Go program's output. Either may be empty.
func crashIn(output string) (value, source string) {
	if found := goPanic.FindStringSubmatch(output); found != nil {
		value = found[1]
	}
	// A library that panics again in its deferred call stands above the first panic.
	frames := frame.FindAllStringSubmatch(output[max(0, strings.LastIndex(output, "panic({")):], -1)
	i := slices.IndexFunc(frames, func(line []string) bool { return !strings.Contains(line[1], "/src/runtime/") })
	if i < 0 {
		return value, ""
	}
	return value, frames[i][1]
}

func (t *trial) lastRecord(wanted func(*history.Record) bool) history.Seq {
	for _, r := range slices.Backward(t.run.Records) {
		if wanted(r) {
			return r.Seq
		}
	}
	return 0
}

// failureToSettle says why the operator has not finished a step.
func (t *trial) failureToSettle(err error) played.Failure {
	if loop, found := t.findLoop(); found && !errors.Is(err, settle.ErrFailing) && !errors.Is(err, errDials) {
		return loop
	}
	// What follows the cause has counts, times and the latest writes.
	cause, _, _ := strings.Cut(firstLines(err.Error(), 1), ";")
	f := played.Failure{Kind: played.Unsettled, Detail: cause, Text: "the operator did not settle: " + err.Error(), Unreadable: errors.Is(err, settle.ErrUnreadable)}
	if errors.Is(err, context.DeadlineExceeded) {
		f.Detail = "" // which request was in flight at the deadline is chance
	}
	isFailing := func(o facts.Outcome) bool { return o.Error != "" && !o.Terminal }
	if errors.Is(err, settle.ErrFailing) && slices.ContainsFunc(t.run.Outcomes(t.run.Last()), isFailing) {
		f.Kind = played.Failing
	}
	return f
}

func firstLines(text string, n int) string {
	lines := strings.SplitN(text, "\n", n+1)
	return strings.Join(lines[:min(n, len(lines))], "\n")
}
