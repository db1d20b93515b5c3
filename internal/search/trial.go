package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/report/always"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/operator"
)

// Script is what happens in one run.
type Script struct {
	// Operator, if set, begins the run in place of the search's. Keep the pointer the same between runs.
	Operator *Operator
	// Prepare is called after the Reset and before the operator starts, for example to install older CRDs.
	Prepare func(context.Context, *Trial) error
	Steps   []Step
	// Check is called at the end, unless the run has failed. Its error is a Broken failure.
	Check func(context.Context, *Trial) error
}

// Step is one thing that is done. Steps count from 1, and 0 is the operator's start.
type Step struct {
	Name string
	// Do's error ends the run with a failure, or skips it if it wraps [ErrSkip].
	Do func(context.Context, *Trial) error
	// Wait follows Do, and is [Trial.Finish] by default. Its error ends the run as Stuck.
	Wait func(context.Context, *Trial) error
}

// ErrSkip is for a step that cannot be done, through no fault of the operator's.
var ErrSkip = errors.New("the case does not apply")

// Trial is a run in progress.
type Trial struct {
	Cluster *cluster.Cluster
	// Client is the admin's, and is recorded as the test's.
	Client client.WithWatch

	lab        *Lab
	began      history.Seq
	recording  Recording
	states     compare.Builder
	injections []*fault.Injection
	exits      int
	// finished is set while the operator has had nothing to do since Finish.
	finished bool
	// errs has the operator's own failures, until the end of the step.
	errs []error
}

// Play resets the cluster, and runs a script with a fresh operator. Its error is for what is not
// the operator's doing. The cluster and the operator stay as the run has left them until the next Play.
func (l *Lab) Play(ctx context.Context, script Script) (*Recording, error) {
	if err := cmp.Or(context.Cause(ctx), l.rewind(ctx), l.storage.Feed.CatchUp(ctx)); err != nil {
		return nil, err
	}
	if l.cfg.BeforeRun != nil {
		if err := catch.Call("the hook before a run", func() error { return l.cfg.BeforeRun(ctx) }); err != nil {
			return nil, fmt.Errorf("before a run: %w", err)
		}
	}
	t := &Trial{Cluster: l.cluster, Client: l.client, lab: l, began: history.Now(), recording: Recording{actors: sets.New[*history.Actor]()}}
	t.states.Fetch = t.fetcher(ctx)
	if err := errors.Join(t.play(ctx, script), t.removeFaults(ctx)); err != nil {
		return nil, err
	}
	r := t.recording
	return &r, l.learnt.refuseSecondCopy(&r)
}

func (t *Trial) play(ctx context.Context, script Script) error {
	l, r := t.lab, &t.recording
	if script.Prepare != nil {
		if err := script.Prepare(ctx, t); err != nil {
			return err
		}
	}
	logged := len(t.logs())
	var invariant *always.Watcher
	if l.cfg.Always != nil {
		var err error
		if invariant, err = always.Start(ctx, l.running, l.cfg.Always, nil); err != nil {
			return err
		}
	}
	start := Step{Name: "the operator starts", Do: func(ctx context.Context, t *Trial) error { return t.start(ctx, script.Operator) }}
	var err error
	for _, step := range slices.Concat([]Step{start}, script.Steps) {
		if err == nil && r.IsSound() {
			err = t.step(ctx, step)
		}
	}
	if invariant != nil {
		violation, unchecked := invariant.Stop(context.WithoutCancel(ctx))
		t.failInvariant(violation)
		err = cmp.Or(err, unchecked)
	}
	if err == nil && r.IsSound() && script.Check != nil {
		limited, cancel := poll.Within(ctx, l.learnt.stepLimit())
		defer cancel()
		t.fail("Check failed", Broken, t.call(limited, "Check", script.Check))
	}
	if lines := t.logs(); len(lines) > logged {
		r.log = lines[logged:]
	}
	return cmp.Or(err, context.Cause(ctx))
}

// logs returns the operator's, if the user will read them.
func (t *Trial) logs() []string {
	if t.lab.handle == nil || !t.lab.Replays() {
		return nil
	}
	return t.lab.handle.Logs()
}

// step does one, and lets the operator finish.
func (t *Trial) step(ctx context.Context, step Step) error {
	l, r := t.lab, &t.recording
	limited, cancel := poll.Within(ctx, l.learnt.stepLimit())
	defer cancel()
	n, began, skipped := len(r.Steps), time.Now(), l.running.Clock().Skipped()
	r.Steps, t.finished = append(r.Steps, StepRecord{Name: step.Name, Began: history.Now()}), false
	if n > 0 {
		l.running.History().Add(history.Record{Mark: &history.Mark{Kind: history.Step, Text: r.Steps[n].label(n)}})
	}
	var stuck error
	failed := t.call(limited, r.StepName(n), step.Do)
	if failed == nil && step.Wait != nil {
		stuck = step.Wait(limited, t)
	} else if failed == nil {
		stuck = t.Finish(limited)
	}
	if err := cmp.Or(context.Cause(ctx), l.running.Ended()); err != nil {
		return err
	}
	record := &r.Steps[n]
	record.Took, record.MovedClock, record.Watched, record.finished = time.Since(began), l.running.Clock().Skipped() != skipped, t.Watched(), t.finished
	// A run that is stuck in a loop of writes has failed, whatever the history has forgotten.
	if err := t.record(ctx); err != nil && (stuck == nil || !errors.Is(err, errForgotten)) {
		return err
	}
	t.judgeStep(failed, stuck)
	if r.IsSound() {
		l.learnt.noteStep(record.Took)
	}
	return nil
}

func (t *Trial) call(ctx context.Context, name string, do func(context.Context, *Trial) error) error {
	return catch.Call(name, func() error { return do(logr.NewContext(ctx, logr.Discard()), t) })
}

// start starts an operator, or with nil the search's own.
func (t *Trial) start(ctx context.Context, o *Operator) error {
	err := t.lab.start(ctx, cmp.Or(o, &t.lab.cfg.Operator))
	if t.lab.handle == nil {
		return err
	}
	t.recording.actors.Insert(tap.Of(t.lab.handle).Actor())
	// To give up is a right way to meet a failed write.
	for err != nil && !isPanic(err) && t.mayExit() {
		err = t.lab.handle.Restart(ctx)
	}
	return err
}

// Operator returns the one that runs.
func (t *Trial) Operator() operator.Handle { return t.lab.handle }

// Watched returns the resources that the operator watches.
func (t *Trial) Watched() sets.Set[string] {
	resources := sets.New[string]()
	if t.lab.handle != nil {
		for _, watch := range tap.Of(t.lab.handle).Watches() {
			resources.Insert(watch.Resource)
		}
	}
	return resources
}

// Inject puts a fault on the operator, at most until the run ends. In Prepare, it needs an earlier run of the same operator.
func (t *Trial) Inject(f fault.Fault) (*fault.Injection, error) {
	if t.lab.handle == nil {
		return nil, errors.New("no operator has been started yet")
	}
	injection, err := t.lab.handle.Inject(f)
	if err == nil {
		t.injections = append(t.injections, injection)
	}
	return injection, err
}

func (t *Trial) removeFaults(ctx context.Context) (err error) {
	ctx, cancel := kube.CleanupContext(ctx)
	defer cancel()
	for _, injection := range t.injections {
		err = errors.Join(err, injection.Remove(ctx))
	}
	return err
}

// Restart crashes the operator, and returns when it is ready again.
func (t *Trial) Restart(ctx context.Context) error {
	t.claimFailures()
	t.finished = false
	tap.Of(t.lab.handle).Crash()
	return t.lab.handle.WaitReady(ctx)
}

// Swap stops the operator, calls between if that is not nil, and starts another: with nil, the search's own.
func (t *Trial) Swap(ctx context.Context, next *Operator, between func(context.Context) error) error {
	t.claimFailures()
	t.finished = false
	t.lab.discardOperator(ctx)
	if err := t.deleteElections(ctx); err != nil {
		return err
	}
	if between != nil {
		if err := between(ctx); err != nil {
			return err
		}
	}
	return t.start(ctx, next)
}

// deleteElections spares the next operator the wait for the leases of the last.
func (t *Trial) deleteElections(ctx context.Context) error {
	records, _ := t.lab.running.History().Since(t.began)
	leases := sets.New[history.Object]()
	for _, r := range records {
		if r.Request != nil && r.Request.Election && r.Request.Stored && t.recording.ByOperator(r) {
			leases.Insert(r.Request.Object)
		}
	}
	for lease := range leases {
		if err := t.remove(ctx, lease, nil); err != nil {
			return err
		}
	}
	return nil
}
