package explore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

// maxRequeues bounds the early requeues after one step, for an operator that writes each time it polls.
const maxRequeues = 10

// trial is one run of the scenario, under one plan.
type trial struct {
	*stage
	plan plan
	// baseline is nil while that is being learnt.
	baseline *baseline
	keeper   *keeper
	holds    holds
	watches  watches
	names    names

	mu sync.Mutex // guards record while the operator runs
	record
}

func (t *trial) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

func (t *trial) isTriggered() (triggered bool) {
	t.update(func() { triggered = t.triggered })
	return triggered
}

// run returns an error only for what is not the operator's doing.
func (t *trial) run(ctx context.Context) (err error) {
	if err := t.beginStep(ctx); err != nil {
		return err
	}
	k, err := startKeeper(ctx, t)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := kube.CleanupContext(ctx)
		defer cancel()
		err = errors.Join(err, k.Stop(ctx))
		k.bury(ctx)
		err = errors.Join(err, t.holds.release(ctx, t.holds.resources()...))
	}()
	for n := 0; n <= len(t.scenario.Steps) && len(t.failures) == 0 && !t.inapplicable; n++ {
		if err := cmp.Or(t.step(ctx, n), context.Cause(ctx), t.running.Ended()); err != nil {
			return err
		}
	}
	if len(t.failures) > 0 || t.inapplicable {
		return nil
	}
	if t.counts, err = t.countChanges(ctx); err == nil && t.scenario.Check != nil {
		limited, cancel := poll.Within(ctx, t.stepLimit())
		defer cancel()
		t.fail("Check failed", t.call(limited, "Check", t.scenario.Check))
	}
	return cmp.Or(err, context.Cause(ctx))
}

func (t *trial) fail(what string, err error) {
	if err != nil {
		t.failures = append(t.failures, difference{what, what + ": " + err.Error()})
	}
}

func (t *trial) beginStep(ctx context.Context) error {
	head, err := t.etcd.Head(ctx)
	t.update(func() { t.steps = append(t.steps, &stepRecord{began: head, wrote: sets.New[string]()}) })
	return err
}

// stepLimit is generous, since a step that reaches it is a finding.
func (t *trial) stepLimit() time.Duration {
	if t.baseline == nil {
		return 3 * time.Minute
	}
	return max(30*time.Second, 10*t.baseline.slowestStep)
}

// step does the n-th step, or for 0 awaits the operator's start, and lets the operator finish.
func (t *trial) step(ctx context.Context, n int) error {
	limited, cancel := poll.Within(ctx, t.stepLimit())
	defer cancel()
	began, skipped := time.Now(), t.running.Clock().Skipped()
	if n > 0 {
		if err := errors.Join(t.beginStep(ctx), t.holdFor(n)); err != nil {
			return err
		}
		if t.perform(limited, n); t.inapplicable {
			return nil
		}
	}
	if len(t.holds.resources()) > 0 || t.plan.holdsAtAWrite() {
		if t.settleBehindHolds(limited); t.plan.kind == missed && n < t.plan.to {
			return nil
		}
	}
	if err := t.endHolds(ctx); err != nil {
		return err
	}
	if t.finishWork(limited); t.plan.kind == olderState && t.plan.to == n && len(t.failures) == 0 {
		if err := t.showOlderState(limited); err != nil {
			return err
		}
	}
	step := t.steps[n]
	step.took, step.movedClock, step.watchedAfter = time.Since(began), t.running.Clock().Skipped() != skipped, t.watches.resources()
	var err error
	if step.changed, err = t.changedSince(ctx, step.began, step.watchedAfter); err != nil || len(t.failures) > 0 {
		return err
	}
	if n == len(t.scenario.Steps) || t.scenario.EveryStep {
		return t.captureState(ctx, n)
	}
	return nil
}

func (t *trial) holdFor(n int) error {
	if p := t.plan; p.from != n || p.kind != lag && p.kind != missed {
		return nil
	}
	t.update(func() { t.triggered = true })
	if t.plan.kind == lag {
		return t.holds.add(t.plan.resource)
	}
	return t.holds.add(sets.List(t.watches.resources())...)
}

func (t *trial) endHolds(ctx context.Context) error {
	if t.plan.kind == missed && len(t.holds.resources()) > 0 {
		return t.relist(ctx)
	}
	return t.holds.release(ctx, t.holds.resources()...)
}

// perform calls a step. One that waits for the operator gets the held events delivered after a while.
func (t *trial) perform(ctx context.Context, n int) {
	var impatient sync.WaitGroup
	waiting, done := context.WithCancel(ctx)
	if t.baseline != nil {
		impatient.Go(func() {
			for poll.Pause(waiting, time.Second+2*t.baseline.slowestStep) == nil {
				_ = t.holds.release(ctx, t.holds.resources()...) // a failure shows in the wait that follows
			}
		})
	}
	name := fmt.Sprintf("step %d", n)
	err := t.call(ctx, name, t.scenario.Steps[n-1])
	done()
	impatient.Wait()
	// A step that needs the operator's earlier work, or that races with it, shows no fault of the operator's.
	hidden := len(t.holds.resources()) > 0 || t.plan.kind == missed && t.plan.from < n && n <= t.plan.to
	if t.inapplicable = err != nil && t.baseline != nil && (hidden || apierrors.IsConflict(err)); !t.inapplicable {
		t.fail(name+" failed", err)
	}
}

func (t *trial) call(ctx context.Context, name string, step Step) error {
	ctx = logr.NewContext(context.WithValue(ctx, clusterKey{}, t.cluster), logr.Discard())
	return catch.Call(name, func() error { return step(ctx, t.client) })
}

// settleBehindHolds lets the operator do what it can without the held events. It may rightly fail meanwhile.
func (t *trial) settleBehindHolds(ctx context.Context) {
	_ = settle.Wait(ctx, []*running.Cluster{t.running}, settle.Options{Tolerant: true})
}

// finishWork fires requeues early, since an operator may leave its recovery to one.
func (t *trial) finishWork(ctx context.Context) {
	rounds, changes := 0, -1
	err := settle.Requeue(ctx, []*running.Cluster{t.running}, func() bool {
		before := changes
		t.update(func() {
			changes = len(slices.DeleteFunc(slices.Clone(t.writes), func(w *write) bool { return !w.changed }))
		})
		rounds++
		return changes > before && rounds <= maxRequeues
	})
	if held := t.holds.resources(); len(held) > 0 && t.holds.release(ctx, held...) == nil { // a requeue has triggered the plan
		t.finishWork(ctx)
		return
	}
	switch failure := t.keeper.failure(); {
	case isPanic(failure):
		t.fail("the operator panicked", failure)
	case failure != nil:
		t.fail("the operator failed", failure)
	default:
		t.fail("the operator did not settle", err)
	}
}

// showOlderState restarts the operator with caches from just before the plan's write, which then catch up.
func (t *trial) showOlderState(ctx context.Context) error {
	var revision history.Revision
	t.update(func() {
		if i := slices.IndexFunc(t.writes, func(w *write) bool { return w.changed && w.target == t.plan.target }); i >= 0 {
			revision, t.triggered, t.writes[i].disturbed = t.writes[i].before, true, true
		}
	})
	if revision == 0 {
		return nil
	}
	if err := t.holds.add(""); err != nil {
		return err
	}
	end := t.keeper.restartFrom(revision)
	if t.keeper.awaitUp(ctx) == nil {
		t.keeper.restarting.RUnlock()
		t.settleBehindHolds(ctx)
	}
	end()
	err := t.holds.release(context.WithoutCancel(ctx), "")
	t.finishWork(ctx)
	return err
}
