package play

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/settle"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

const (
	// idleRequeues is how many early requeues in a row must bring nothing before the operator counts as polling, in a careful step.
	idleRequeues = 3
	// maxPasses bounds how often collected garbage, a wait or an exit may give the operator new work in one step.
	maxPasses = 50
	// idle waits for at most idleWrites changes, and for one of idleShares parts of a step's time, so that the step can still end.
	idleWrites, idleShares = 200, 6
)

// finish lets the operator do all that it will. It settles, fires RequeueAfters early for as long as
// that leads somewhere, deletes what a garbage collector would, and lets time pass where that may matter.
func (t *trial) finish(ctx context.Context) error {
	progress := &progressWatch{t, compare.NewProgress(slices.Concat(t.cfg.Ignore, t.run.Restless)), history.Now()}
	defer func() {
		t.run.Restless = progress.Masks[len(t.cfg.Ignore):]
		t.run.Habits.Restless = t.run.Restless
	}()
	waits := 0
	for range maxPasses {
		began := time.Now()
		limited, cancel := t.limitWait(ctx)
		err := t.requeuePatiently(limited, progress)
		cancel()
		t.run.Habits.SlowestStep = max(t.run.Habits.SlowestStep, time.Since(began))
		more := t.restartAfterExit(ctx)
		if !more && err == nil {
			more, err = t.doClustersWork(ctx)
		}
		if !more && err == nil && len(t.errs) == 0 && waits < maxWaits {
			more, err = t.letTimePass(ctx, progress)
			waits++
		}
		if !more {
			t.finished = err == nil
			return err
		}
	}
	return errors.New("it keeps finding new work, such as making objects for an owner that is gone")
}

// isSuspect reports whether something has been wrong after the present step in another run.
func (t *trial) isSuspect() bool { return slices.Contains(t.care.Suspects, t.run.Last()) }

// isCareful reports whether the present step must allow for a habit: if the operator is known to have it, or if the run is to show whether it has.
func (t *trial) isCareful(hasHabit bool) bool { return hasHabit || t.care.Surveys || t.isSuspect() }

// requeuePatiently gives an error Settle's whole time to heal only where that may be worth it.
func (t *trial) requeuePatiently(ctx context.Context, progress *progressWatch) error {
	err := t.requeue(ctx, settle.Options{Hasty: true}, progress)
	if errors.Is(err, settle.ErrFailing) && t.isCareful(t.care.HealsLate) {
		var patient settle.Options
		// Behind the fence, little but the clock can heal an error, so that is moved in place of a wait.
		if outlook, _ := settle.NextWake(ctx, t.clusters()); outlook.MovesNow && len(t.cfg.Operator.Command.Hosts) == 0 && t.plan.Pods != "" {
			patient.Patience = time.Millisecond
			t.running.Skip(soon)
		}
		err = t.requeue(ctx, patient, progress)
		t.run.Habits.HealsLate = t.run.Habits.HealsLate || err == nil
	}
	if errors.Is(err, settle.ErrFailing) && t.plan.Tolerant {
		if t.run.Last() == 0 {
			t.expectErrorsBeside()
		}
		defer t.handle.ExpectReconcileError("")()
		return t.requeue(ctx, settle.Options{Hasty: true}, progress)
	}
	return err
}

func (t *trial) requeue(ctx context.Context, opts settle.Options, progress *progressWatch) error {
	idle, most, isRequeued := -1, 1, false
	opts.Sparing, opts.MayPoll = true, t.lacksPods
	if t.isCareful(t.care.Ponders) || t.plan.Pods == "" {
		most = idleRequeues
	} else if t.care.Screens && !t.care.Polls && t.plan.Step(t.run.Last()).Action == plan.Change {
		most = 0
	}
	return settle.Requeue(ctx, t.clusters(), opts, func() bool {
		if idle++; progress.made(ctx) {
			habits := &t.run.Habits
			habits.Polls, habits.Ponders, idle = habits.Polls || isRequeued, habits.Ponders || idle > 1, 0
		}
		isRequeued = true
		return idle < most
	})
}

func (t *trial) clusters() []*running.Cluster { return []*running.Cluster{t.running} }

// idle lets the operator do what it can, and passes over reconciles that keep failing. It fires no RequeueAfter.
func (t *trial) idle(ctx context.Context) error {
	t.finished = false
	defer t.handle.ExpectReconcileError("")()
	limited, cancel := poll.Within(ctx, min(t.stepLimit(), time.Minute)/idleShares)
	defer cancel()
	wait := func() {
		// It may rightly be held up, or keep writing what a fault keeps it from seeing.
		_ = settle.Wait(limited, t.clusters(), settle.Options{Tolerant: true, Patience: time.Millisecond, MaxWrites: idleWrites})
	}
	wait()
	didAny, err := t.doClustersWork(ctx)
	if didAny {
		wait()
	}
	return err
}

// progressWatch reads the changes that have come since it last looked.
type progressWatch struct {
	trial *trial
	*compare.Progress
	seen history.Seq
}

func (p *progressWatch) made(ctx context.Context) bool {
	_ = p.trial.storage.Feed.CatchUp(ctx) // it fails only when the wait ends anyway
	records, _ := p.trial.running.History().Since(p.seen)
	var changes []*history.Change
	for _, r := range records {
		p.seen = r.Seq
		if r.Change != nil && !facts.IsRoutineChange(r.Change) {
			changes = append(changes, r.Change)
		}
	}
	return p.Made(changes)
}

// doClustersWork does what is left to do for a garbage collector and for cert-manager, which the cluster may lack.
func (t *trial) doClustersWork(ctx context.Context) (didAny bool, err error) {
	if err := t.record(ctx); err != nil {
		return false, err
	}
	chores := t.run.End().Garbage(len(t.running.List(history.System)) == 0)
	for _, chore := range chores {
		if err := t.doChore(ctx, chore); err != nil {
			return false, fmt.Errorf("removing what a garbage collector would: %w", err)
		}
	}
	return len(chores) > 0 || t.issueCertificates(ctx), nil
}

// doChore passes over an object that somebody else has changed first.
func (t *trial) doChore(ctx context.Context, chore facts.Chore) error {
	api, err := t.api(chore.Object)
	if err != nil {
		return err
	}
	if chore.Patch != nil {
		_, err = api.Patch(ctx, chore.Name, types.JSONPatchType, chore.Patch, metav1.PatchOptions{})
	} else {
		options := metav1.DeleteOptions{PropagationPolicy: ptr.To(metav1.DeletePropagationBackground)}
		if chore.UID != "" {
			options.Preconditions = &metav1.Preconditions{UID: &chore.UID}
		}
		err = api.Delete(ctx, chore.Name, options)
	}
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
		return nil
	}
	return err
}
