package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/run/settle"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

const (
	// idleRequeues is how many early requeues in a row must bring nothing before the operator counts as polling.
	idleRequeues = 3
	// A RequeueAfter of up to shortWait may be a wait on the real clock. It gets at least leastWait, since the operator may look often.
	shortWait, leastWait = 5 * time.Second, 2 * time.Second
	// maxPasses bounds how often collected garbage, a short wait or an exit may give the operator new work in one step.
	maxPasses = 50
	// Idle waits for at most idleWrites changes, and for one of idleShares parts of a step's time, so that the step can still end.
	idleWrites, idleShares = 200, 6
)

// Finish lets the operator do all that it will. It settles, fires RequeueAfters early for as long as that
// leads somewhere, waits out short waits on the real clock, and deletes what a garbage collector would.
func (t *Trial) Finish(ctx context.Context) error {
	progress := &progressWatch{t, t.lab.learnt.NewProgress(), history.Now()}
	for range maxPasses {
		err := t.requeuePatiently(ctx, progress)
		more := t.restartAfterExit(ctx)
		if !more && err == nil {
			more, err = t.collectGarbage(ctx)
		}
		if !more && err == nil {
			more = t.awaitRealClock(ctx, progress)
		}
		if !more {
			t.finished = err == nil
			return err
		}
	}
	return errors.New("it keeps finding new work, such as making objects for an owner that is gone")
}

// requeuePatiently gives an error Settle's whole time to heal only where that may be worth it.
func (t *Trial) requeuePatiently(ctx context.Context, progress *progressWatch) error {
	k := t.lab.learnt
	err := t.requeue(ctx, settle.Options{Patience: time.Millisecond}, progress)
	if !errors.Is(err, settle.ErrFailing) || !t.lab.careful && !k.healsLate.Load() && k.firstBaseline() != nil {
		return err
	}
	err = t.requeue(ctx, settle.Options{}, progress)
	if err == nil && !k.healsLate.Swap(true) {
		k.epoch.Add(1)
	}
	return err
}

func (t *Trial) requeue(ctx context.Context, opts settle.Options, progress *progressWatch) error {
	idle := -1
	return settle.Requeue(ctx, []*running.Cluster{t.lab.running}, opts, func() bool {
		idle++
		if progress.made(ctx) {
			idle = 0
		}
		return idle < idleRequeues
	})
}

// Idle lets the operator do what it can, and passes over reconciles that keep failing. It fires no RequeueAfter.
func (t *Trial) Idle(ctx context.Context) error {
	t.finished = false
	defer t.lab.handle.ExpectReconcileError("")()
	limited, cancel := poll.Within(ctx, t.lab.learnt.stepLimit()/idleShares)
	defer cancel()
	wait := func() {
		// It may rightly be held up, or keep writing what a fault keeps it from seeing.
		_ = settle.Wait(limited, []*running.Cluster{t.lab.running}, settle.Options{Tolerant: true, Patience: time.Millisecond, MaxWrites: idleWrites})
	}
	wait()
	collected, err := t.collectGarbage(ctx)
	if collected {
		wait()
	}
	return err
}

// progressWatch reads the changes that have come since it last looked.
type progressWatch struct {
	trial *Trial
	*compare.Progress
	seen history.Seq
}

func (p *progressWatch) made(ctx context.Context) bool {
	_ = p.trial.lab.storage.Feed.CatchUp(ctx) // it fails only when the wait ends anyway
	records, _ := p.trial.lab.running.History().Since(p.seen)
	var changes []*history.Change
	for _, r := range records {
		p.seen = r.Seq
		if r.Change != nil && !story.IsRoutine(r.Change.Object) {
			changes = append(changes, r.Change)
		}
	}
	return p.Made(changes)
}

// realWait is a controller that asks to be called again soon, after a step. A binary, whose timers cannot be seen, is one without a name.
type realWait struct {
	step       int
	controller string
	length     time.Duration
}

// awaitRealClock reports whether the operator has gone on after a wait. Most short RequeueAfters
// only poll, so each kind is waited for once, and from then on only if that has brought something.
func (t *Trial) awaitRealClock(ctx context.Context, progress *progressWatch) (wentOn bool) {
	waits := slices.DeleteFunc(t.realWaits(), func(w realWait) bool { return !t.lab.careful && t.lab.learnt.isInVain(w) })
	if len(waits) == 0 {
		return false
	}
	longest := slices.MaxFunc(waits, func(a, b realWait) int { return cmp.Compare(a.length, b.length) }).length
	progress.made(ctx)
	for end := time.Now().Add(longest + longest/10); !wentOn && time.Now().Before(end) && poll.Pause(ctx, 20*time.Millisecond) == nil; {
		wentOn = progress.made(ctx)
	}
	if !wentOn {
		// On a busy machine, a reconcile that has come due may not have written yet.
		_ = settle.Requeue(ctx, []*running.Cluster{t.lab.running}, settle.Options{Patience: time.Millisecond}, oneRound())
		wentOn = progress.made(ctx)
	}
	t.lab.learnt.noteWaits(waits, wentOn)
	return wentOn
}

func oneRound() func() bool {
	rounds := 0
	return func() bool {
		rounds++
		return rounds == 1
	}
}

func (t *Trial) realWaits() (waits []realWait) {
	r := &t.recording // as collectGarbage has brought it up to date
	if t.lab.started.isBinary() {
		return []realWait{{step: r.Last(), length: 5 * cmp.Or(t.lab.started.Command.QuietFor, 200*time.Millisecond)}}
	}
	for task, result := range r.lastResults() {
		if after := result.RequeueAfter; after > 0 && after <= shortWait && result.Error == "" {
			waits = append(waits, realWait{r.Last(), task.controller, max(leastWait, (after + time.Second - 1).Truncate(time.Second))})
		}
	}
	return waits
}

// task is what a reconcile and its retries have in common.
type task struct{ controller, key string }

// lastResults returns how each task has last ended in the operator's present life.
func (r *Recording) lastResults() map[task]*history.Result {
	results := map[task]*history.Result{}
	for _, record := range r.Records {
		switch {
		case !r.ByOperator(record):
		case record.Mark != nil && record.Mark.Kind == history.Started:
			clear(results)
		case record.Result != nil:
			if begun := r.At(record.Result.Reconcile); begun != nil {
				results[task{begun.Reconcile.Controller, begun.Reconcile.Key}] = record.Result
			}
		}
	}
	return results
}

// collectGarbage does what is left to do for a garbage collector, which the cluster may lack.
func (t *Trial) collectGarbage(ctx context.Context) (collected bool, err error) {
	if err := t.record(ctx); err != nil {
		return false, err
	}
	now := t.recording.end()
	toDelete, toRelease := now.Garbage(len(t.lab.running.List(history.System)) == 0)
	for _, o := range toDelete {
		err = cmp.Or(err, t.remove(ctx, o, &metav1.Preconditions{UID: ptr.To(now.Objects[o].Now.GetUID())}))
	}
	for o, finalizer := range toRelease {
		err = cmp.Or(err, t.removeFinalizer(ctx, o, finalizer, slices.Index(now.Objects[o].Now.GetFinalizers(), finalizer)))
	}
	if err != nil {
		return false, fmt.Errorf("removing what a garbage collector would: %w", err)
	}
	return len(toDelete)+len(toRelease) > 0, nil
}

func (t *Trial) remove(ctx context.Context, o history.Object, preconditions *metav1.Preconditions) error {
	api, err := t.api(o)
	if err == nil {
		err = api.Delete(ctx, o.Name, metav1.DeleteOptions{Preconditions: preconditions, PropagationPolicy: ptr.To(metav1.DeletePropagationBackground)})
	}
	return unlessOvertaken(err)
}

func (t *Trial) removeFinalizer(ctx context.Context, o history.Object, finalizer string, at int) error {
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/finalizers/%d","value":%q},{"op":"remove","path":"/metadata/finalizers/%[1]d"}]`, at, finalizer)
	api, err := t.api(o)
	if err == nil {
		_, err = api.Patch(ctx, o.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
	}
	return unlessOvertaken(err)
}

// unlessOvertaken passes over the errors of an object that someone else has changed first.
func unlessOvertaken(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
		return nil
	}
	return err
}
