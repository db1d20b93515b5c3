package play

import (
	"context"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/run/settle"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

const (
	// maxWaits bounds how often time is let pass in one step, since an operator may have work at every turn of a timer.
	maxWaits = 5
	// A timer of up to soon is skipped to in any step of an operator that waits, and one of up to late in a suspect step.
	soon, late = time.Minute, time.Hour
	// grace is how much time a suspect step skips at least, since an operator may poll while a grace period runs.
	grace = 10 * time.Minute
	// maxTurns bounds the polls that the operator gets in a skipped time. If it would have more, they come late.
	maxTurns = 10
	// maxSleeps is maxTurns for a sleep in a suspect step. A poll that counts its attempts may hold up all other work until the last.
	maxSleeps = 300
	// A RequeueAfter of up to shortWait may be a wait on the real clock. It gets at least leastWait, since the operator may look often.
	shortWait, leastWait = 5 * time.Second, 2 * time.Second
	// An operator whose timers are hidden is watched for firstSilence after each step of a survey, to measure how slow it is.
	// Before anything is said never to happen, it is watched for longSilence, which outlasts the polls and first retries of the common frameworks.
	firstSilence, longSilence = 3 * time.Second, 65 * time.Second
)

// letTimePass reports whether a settled operator has gone on once some time had passed.
func (t *trial) letTimePass(ctx context.Context, progress *progressWatch) (wentOn bool, err error) {
	outlook, err := settle.NextWake(ctx, t.clusters())
	t.run.Blind = !outlook.Seen
	if err != nil || t.run.Last() == 0 {
		return false, err
	}
	progress.made(ctx)
	if !outlook.Seen {
		silence, wentOn := t.watch(ctx, t.silenceToWatch(), progress)
		if wentOn {
			t.run.Habits.Silence = max(t.run.Habits.Silence, silence)
		}
		return wentOn, nil
	}
	if outlook.Wakes && t.isCareful(t.care.Waits) {
		wentOn, err = t.awaitTimers(ctx, outlook, progress)
	}
	if !wentOn && err == nil && t.isSuspect() && t.plan.Pods != "" {
		err = t.awaitResync(ctx, outlook)
		wentOn = progress.made(ctx)
	}
	t.run.Habits.Waits = t.run.Habits.Waits || wentOn
	return wentOn, err
}

// awaitResync lets the informers repeat their objects if they do so soon enough, since some operators have no other poll.
func (t *trial) awaitResync(ctx context.Context, outlook settle.Outlook) error {
	limit := grace
	if t.plan.Race == (plan.Race{}) {
		limit = late
	}
	isSoonEnough := func(period time.Duration) bool { return period <= limit+limit/10 } // controller-runtime adds up to a tenth
	switch {
	case outlook.MovesNow && !slices.ContainsFunc(outlook.All, isSoonEnough):
		return t.skip(ctx, limit+limit/10)
	case !slices.ContainsFunc(outlook.Resyncs, isSoonEnough):
		return nil
	}
	for key := range t.specs {
		if err := t.resync(ctx, key, 1); err != nil {
			return err
		}
	}
	return t.skip(ctx, 0)
}

// awaitTimers reports whether the operator has gone on at one of its own timers.
func (t *trial) awaitTimers(ctx context.Context, outlook settle.Outlook, progress *progressWatch) (wentOn bool, _ error) {
	// A scenario of the user's has steps of its own that move the clock. Its operator gets only the time that it would get anyway.
	skip := soon
	if t.isSuspect() && t.plan.Pods != "" {
		// The timer that puts things right need not be the earliest. What one failed request has broken must not have to wait for a late one.
		skip = grace
		for _, in := range outlook.All {
			if in <= late && t.plan.Race == (plan.Race{}) {
				skip = max(skip, in+time.Second)
			}
		}
	}
	if outlook.In <= skip && (t.plan.Pods != "" || outlook.MovesNow) {
		turns := min(maxTurns, skip/max(outlook.In, 1))
		if outlook.Sleeps && t.isSuspect() {
			turns = min(maxSleeps, skip/max(outlook.In, 1))
		}
		for turn := turns - 1; turn >= 0 && !wentOn; turn-- {
			if turn%max(turns/maxTurns, 1) != 0 {
				// A sleep ends by the clock alone, so most turns need no wait for Kubernetes' controllers.
				t.running.Skip(skip / turns)
				t.awaitOperator(ctx)
				continue
			}
			if err := t.skip(ctx, skip/turns); err != nil {
				return false, err
			}
			wentOn = progress.made(ctx)
		}
	}
	if wait := t.realWait(); !wentOn && !outlook.MovesNow && wait > 0 {
		if _, wentOn = t.watch(ctx, wait+wait/10, progress); !wentOn {
			// On a busy machine, a reconcile that has come due may not have written yet.
			first := true
			_ = settle.Requeue(ctx, t.clusters(), settle.Options{Hasty: true}, func() (again bool) { // the next pass meets the same error
				again, first = first, false
				return again
			})
			wentOn = progress.made(ctx)
		}
	}
	return wentOn, nil
}

// skip moves the clock on at once, and then fires the timers that have come due.
func (t *trial) skip(ctx context.Context, d time.Duration) error {
	defer t.handle.ExpectReconcileError("")()
	limited, cancel := t.limitWait(ctx)
	defer cancel()
	t.running.Skip(d)
	return settle.FastForward(limited, t.clusters(), 0, settle.Options{MayPoll: t.lacksPods})
}

// silenceToWatch returns how long an operator whose timers are hidden must stay silent after the present step.
func (t *trial) silenceToWatch() time.Duration {
	step := t.run.Last()
	isUntouched := t.plan.Step(step).Action == plan.Create && step == len(t.plan.Steps) && len(t.run.Writes(step)) == 0
	switch {
	case t.isSuspect(), t.care.Surveys && isUntouched && slices.Contains(t.watched(), t.plan.Step(step).Objects[0].Resource):
		return max(longSilence, t.care.Margin())
	case t.care.Surveys:
		return max(firstSilence, t.care.Margin())
	}
	return t.care.Margin()
}

// watch waits for progress, and returns how long that has taken.
func (t *trial) watch(ctx context.Context, limit time.Duration, progress *progressWatch) (_ time.Duration, wentOn bool) {
	began := time.Now()
	for !wentOn && time.Since(began) < limit && poll.Pause(ctx, 20*time.Millisecond) == nil {
		wentOn = progress.made(ctx)
	}
	return time.Since(began), wentOn
}

// realWait returns the longest RequeueAfter that may be a wait on the real clock, or 0.
func (t *trial) realWait() (longest time.Duration) {
	for _, o := range t.run.Outcomes(t.run.Last()) {
		if after := o.RequeueAfter; after > 0 && after <= shortWait && o.Error == "" {
			longest = max(longest, leastWait, (after + time.Second - 1).Truncate(time.Second))
		}
	}
	return longest
}
