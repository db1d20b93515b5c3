package play

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/report/always"
	"github.com/steadyenv/steadyenv/internal/run/settle"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// errSkip is for a step that cannot be done, through no fault of the operator's.
var errSkip = errors.New("the case does not apply")

var errForgotten = errors.New("one run makes more requests and changes than can be followed; make it smaller")

// trial is a run in progress.
type trial struct {
	*Lab
	plan plan.Plan
	care played.Care
	run  *played.Run
	// recorded is the last record that the run has.
	recorded history.Seq
	race     raceState
	pods     podRules
	// specs has what each object was last created as, or changed to.
	specs map[history.Object]*unstructured.Unstructured
	// currentCRDs are to be installed again at an upgrade.
	currentCRDs []*crdstate.CRD
	exits       int
	// finished is set while the operator has had nothing to do since finish.
	finished bool
	// errs has the operator's own failures until the end of the step, and denials those that count only if the step goes wrong.
	errs, denials []error
}

// Play resets the cluster, and plays a plan with a fresh operator. Its error is for what is no finding, such as an operator that does not start.
func (l *Lab) Play(ctx context.Context, p plan.Plan, care played.Care) (*played.Run, error) {
	if err := cmp.Or(context.Cause(ctx), l.rewind(ctx), l.storage.Feed.CatchUp(ctx)); err != nil {
		return nil, err
	}
	// The cache of a converted version may take 30 s to recover from the operator's absence, and an audit's steps read from none.
	for _, mark := range l.storage.Rewinder.Behind() {
		if p.Pods != "" && !l.watchedVersions.Has(mark.Resource) {
			l.storage.Rewinder.Forget(mark)
		}
	}
	if l.cfg.BeforeRun != nil {
		if err := catch.Call("the hook before a run", func() error { return l.cfg.BeforeRun(ctx) }); err != nil {
			return nil, fmt.Errorf("before a run: %w", poll.WithCause(ctx, err))
		}
	}
	t := &trial{Lab: l, plan: p, care: care, recorded: history.Now(), specs: map[history.Object]*unstructured.Unstructured{}}
	t.run = played.New(func(o history.Object) (object *unstructured.Unstructured) {
		if api, err := l.api(o); err == nil {
			object, _ = api.Get(ctx, o.Name, metav1.GetOptions{}) // without it, only whether it exists is compared
		}
		return object
	})
	t.run.Restless = slices.Clone(care.Restless)
	if err := errors.Join(t.play(ctx), t.removeFaults(ctx)); err != nil {
		return nil, err
	}
	r := t.run
	if l.hasMissedEndpoints(r) {
		if err := l.addEndpoints(ctx); err != nil {
			return nil, err
		}
		return l.Play(ctx, p, care)
	}
	if r.Last() == 0 && len(r.Failures) > 0 && !t.wasHit() {
		which := map[bool]string{false: "the operator", true: "the previous release"}[p.Previous]
		return nil, fmt.Errorf("%s does not start: %s%s", which, l.Hider().Hide(r.Failures[0].Text), l.Hider().Hide(r.RefusedRequests()))
	}
	if p.Previous && len(r.Failures) > 0 && !slices.ContainsFunc(p.Steps[:r.Last()], func(s plan.Step) bool { return s.Action == plan.Upgrade }) {
		r.Skipped, r.Failures = "the previous release cannot run it: "+r.Failures[0].Text, nil
	}
	if p.Race != (plan.Race{}) && !t.wasHit() && r.IsSound() {
		r.Skipped = "its race never came about"
	}
	return r, l.writers.refuseSecondCopy(r)
}

func (t *trial) play(ctx context.Context) (err error) {
	if err := cmp.Or(t.installPreviousCRDs(ctx), t.grant(ctx), t.setPods(ctx, t.plan.Pods)); err != nil {
		return err
	}
	var invariant *always.Watcher
	if t.cfg.Always != nil {
		if invariant, err = always.Start(ctx, t.running, t.cfg.Always, nil); err != nil {
			return err
		}
	}
	for n := 0; n <= len(t.plan.Steps) && err == nil && t.run.IsSound() && !t.hasMissedEndpoints(t.run); n++ {
		err = t.step(ctx, n)
	}
	if invariant != nil {
		violation, unchecked := invariant.Stop(context.WithoutCancel(ctx))
		if err = cmp.Or(err, unchecked); violation != nil {
			t.run.Skipped = ""
			t.fail(played.Failure{Kind: played.InvariantBroken, Detail: violation.Err.Error(), Text: "Always failed: " + violation.Error()})
		}
	}
	if err == nil && t.run.IsSound() && t.cfg.Check != nil {
		limited, cancel := poll.Within(ctx, t.stepLimit())
		defer cancel()
		if failed := t.call(limited, "Check", t.cfg.Check); failed != nil {
			t.fail(played.Failure{Kind: played.CheckFailed, Detail: failed.Error(), Text: "Check failed: " + failed.Error()})
		}
	}
	t.countStatements(ctx)
	return cmp.Or(err, context.Cause(ctx))
}

// countStatements keeps what a binary with the agent has run, before it is killed.
func (t *trial) countStatements(ctx context.Context) {
	ctx, cancel := poll.Within(ctx, 5*time.Second)
	defer cancel()
	for _, component := range t.running.List(history.Operator) {
		if observer, ok := component.(settle.Observer); ok {
			if session := observer.Inspect().Agent; session != nil {
				session.WriteCounters(ctx)
			}
		}
	}
}

func (t *trial) logs() []string {
	if t.handle == nil || !t.cfg.KeepLog && !t.plan.KeepsLog {
		return nil
	}
	return t.handle.Logs()
}

// stepLimit is generous, since a step that reaches it is a finding.
func (t *trial) stepLimit() time.Duration {
	if t.care.SlowestStep == 0 || t.isSuspect() {
		return 2*time.Minute + 10*t.care.SlowestStep
	}
	return min(max(30*time.Second, 10*t.care.SlowestStep), 3*time.Minute+t.care.SlowestStep)
}

// step does one, and lets the operator finish.
func (t *trial) step(ctx context.Context, n int) error {
	r, step := t.run, t.plan.Step(n)
	r.Steps, t.finished = append(r.Steps, played.Step{Name: step.Name, Began: history.Now()}), false
	if n > 0 {
		t.running.History().Mark(nil, history.Step, strings.TrimSuffix(fmt.Sprint(n, ", ", step.Name), ", "))
	}
	limited, cancel := poll.Within(logr.NewContext(ctx, logr.Discard()), t.stepLimit())
	defer cancel()
	skipped, logged := t.running.Clock().Skipped(), len(t.logs())
	var stuck error
	failed := t.doDisturbed(limited, n)
	r.Steps[n].MovedClock = t.running.Clock().Skipped() != skipped
	if failed == nil {
		stuck = t.waitDisturbed(ctx, n)
	}
	if err := cmp.Or(context.Cause(ctx), t.running.Ended()); err != nil {
		return err
	}
	if step.Fault != (plan.Race{}) {
		if err := t.removeFaults(ctx); err != nil {
			return err
		}
	}
	r.Steps[n].Watched, r.Steps[n].Finished = t.watched(), t.finished
	for _, component := range t.running.List() {
		for _, watch := range component.Observe().Tap.Watches() {
			t.watchedVersions.Insert(watch.GVR)
		}
	}
	if lines := t.logs(); len(lines) > logged {
		r.Steps[n].Log = lines[logged:]
	}
	// A run that is stuck in a loop of writes has failed, whatever the history has forgotten.
	if err := t.record(ctx); err != nil && (!errors.Is(stuck, settle.ErrLoop) || !errors.Is(err, errForgotten)) {
		return err
	}
	t.judgeStep(failed, stuck)
	return nil
}

// record brings the run up to date. The run keeps what it has, so that the history may forget that.
func (t *trial) record(ctx context.Context) error {
	if err := t.storage.Feed.CatchUp(ctx); err != nil {
		return err
	}
	records, complete := t.running.History().Since(t.recorded)
	if len(records) > 0 {
		t.recorded = records[len(records)-1].Seq
	}
	t.run.Extend(records, history.Now())
	if !complete {
		return errForgotten
	}
	return nil
}

func (t *trial) call(ctx context.Context, name string, call Call) error {
	return catch.Call(name, func() error { return call(logr.NewContext(ctx, logr.Discard()), t.cluster, t.client) })
}

// startOperator starts the operator, or its previous release.
func (t *trial) startOperator(ctx context.Context, o *Operator) error {
	err := t.start(ctx, o)
	if t.handle == nil {
		return err
	}
	t.run.AddOperator(tap.Of(t.handle).Actor())
	// To give up is a right way to meet a failed write.
	for err != nil && !isPanic(err) && t.mayExit() {
		err = t.handle.Restart(ctx)
	}
	return err
}

// restart crashes the operator, and returns when it is ready again.
func (t *trial) restart(ctx context.Context) error {
	t.claimFailures()
	t.finished = false
	t.countStatements(ctx)
	tap.Of(t.handle).Crasher()()
	return t.handle.WaitReady(ctx)
}

// watched returns the resources that the operator watches.
func (t *trial) watched() []string {
	resources := sets.New[string]()
	if t.handle != nil {
		for _, watch := range tap.Of(t.handle).Watches() {
			resources.Insert(watch.Resource)
		}
	}
	return sets.List(resources)
}
