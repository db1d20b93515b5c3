package races

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/search"
)

// attempt is one run of a script under a plan.
type attempt struct {
	plan
	// patience is how long a step may wait for the operator before the plan's faults end.
	patience   time.Duration
	watched    []string
	injections []*fault.Injection
	ended      bool
}

func (c *Check) try(ctx context.Context, lab *search.Lab, p plan) (search.Outcome, error) {
	undisturbed, err := lab.Learn(ctx, c.baseline, 1)
	if err != nil {
		return search.Outcome{}, err
	}
	a := &attempt{plan: p, patience: time.Second + 2*lab.SlowestStep()}
	r, err := lab.Play(ctx, a.disturb(c.Script))
	if err != nil {
		return search.Outcome{}, err
	}
	if r.Skipped || !a.wasHit() && r.IsSound() {
		return search.Outcome{Skipped: true}, nil
	}
	outcome := search.Outcome{Run: r, Beside: undisturbed[0], Differences: lab.Compare(c.baseline, r, search.Comparison{Counts: true, OtherRoute: p.hidesStates(r)})}
	if len(outcome.Differences) > 0 {
		a.tell(&outcome, lab)
	}
	return outcome, nil
}

// disturb returns the script with the plan woven into its steps.
func (a *attempt) disturb(script search.Script) search.Script {
	disturbed := script
	disturbed.Steps = slices.Clone(script.Steps)
	disturbed.Prepare = func(ctx context.Context, t *search.Trial) error {
		if script.Prepare != nil {
			if err := script.Prepare(ctx, t); err != nil {
				return err
			}
		}
		return a.injectBefore(0, t)
	}
	for i, step := range script.Steps {
		disturbed.Steps[i].Do = func(ctx context.Context, t *search.Trial) error { return a.do(ctx, t, i+1, step) }
		disturbed.Steps[i].Wait = func(ctx context.Context, t *search.Trial) error { return a.wait(ctx, t, i+1, step) }
	}
	return disturbed
}

func (a *attempt) injectBefore(n int, t *search.Trial) error {
	if n != a.begins() {
		return nil
	}
	a.watched = sets.List(t.Watched())
	for _, f := range a.faults(a.place, a.watched) {
		injection, err := t.Inject(f)
		if err != nil {
			return err
		}
		a.injections = append(a.injections, injection)
	}
	return nil
}

func (a *attempt) wasHit() bool {
	return slices.ContainsFunc(a.injections, func(i *fault.Injection) bool { return i.Hits() > 0 })
}

// lasts reports whether the plan has faults in effect that hold the operator up until they are removed.
func (a *attempt) lasts() bool {
	return a.end != nil && a.form != atWriteThenStep && len(a.injections) > 0 && !a.ended
}

// release removes the plan's faults.
func release(ctx context.Context, a *attempt, _ *search.Trial) (err error) {
	for _, injection := range a.injections {
		err = errors.Join(err, injection.Remove(ctx))
	}
	return err
}

// do calls a step. One that waits for the operator sees the faults end after a while.
func (a *attempt) do(ctx context.Context, t *search.Trial, n int, step search.Step) error {
	if err := a.injectBefore(n, t); err != nil {
		return err
	}
	var impatient sync.WaitGroup
	waiting, done := context.WithCancel(ctx)
	defer impatient.Wait()
	defer done()
	if a.lasts() {
		impatient.Go(func() {
			for poll.Pause(waiting, a.patience) == nil {
				if a.wasHit() {
					_ = release(ctx, a, t) // a failure shows in the wait that follows
				}
			}
		})
	}
	err := step.Do(ctx, t)
	// A step that needs the operator's earlier work or its webhooks, or that races with it, shows no fault of the operator's.
	if err != nil && (a.lasts() && a.wasHit() || apierrors.IsConflict(err) || crashedIn(ctx, t)) {
		return fmt.Errorf("%w: %w", search.ErrSkip, err)
	}
	return err
}

// crashedIn reports whether the operator has crashed in the present step.
func crashedIn(ctx context.Context, t *search.Trial) bool {
	r, err := t.SoFar(ctx)
	return err == nil && slices.ContainsFunc(r.During(r.Last()), func(record *history.Record) bool {
		return record.Mark != nil && record.Mark.Kind == history.Crashed
	})
}

// wait lets the operator do what it can under faults that last, ends those if their time has come, and lets it finish.
func (a *attempt) wait(ctx context.Context, t *search.Trial, n int, step search.Step) error {
	finish := func() error {
		if step.Wait != nil {
			return step.Wait(ctx, t)
		}
		return t.Finish(ctx)
	}
	if a.lasts() {
		if err := t.Idle(ctx); err != nil || n < a.to {
			return err
		}
		// The plan's write may come only with a requeue, or in a later step.
		if !a.wasHit() && a.form != inSteps {
			err := finish()
			if !a.wasHit() && (a.to == 0 || err != nil) {
				return err
			}
		}
	} else if a.form != atWriteThenStep || n != a.to {
		return finish()
	}
	a.ended = true
	if err := a.end(ctx, a, t); err != nil {
		return err
	}
	return finish()
}
