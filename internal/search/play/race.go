package play

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// relistLimit is how long the operator may take to watch again after a watch has expired.
const relistLimit = 15 * time.Second

// raceState is how far the race of a run has got.
type raceState struct {
	injections []*fault.Injection
	// watched has the resources that the operator watched when the faults were injected.
	watched []string
	ended   bool
}

// faultsOf returns what is injected for a race.
func faultsOf(race plan.Race, watched []string) (faults []fault.Fault) {
	match := fault.Match(race.Request)
	// at has a fault begin at the race's write.
	at := func(f fault.Fault) fault.Fault {
		trigger := fault.At{Match: match, Fault: f}
		if race.Nth > 1 {
			trigger.Nth = race.Nth
		}
		return trigger
	}
	// counted is for a fault that selects the race's writes itself, and so needs no trigger for the first.
	counted := func(f fault.Fault) fault.Fault {
		if race.Nth > 1 {
			return at(f)
		}
		return f
	}
	hold := func(resource string) fault.Fault { return fault.HoldEvents{Match: fault.Match{Resource: resource}} }
	dropReply := counted(fault.DropReply{Match: match, Times: 1, OnlyChanges: true})
	written, _, _ := strings.Cut(match.Resource, "/")
	for i := 0; race.Disturbance == plan.Missed && i < len(watched); i++ {
		faults = append(faults, hold(watched[i]))
	}
	return map[plan.Disturbance][]fault.Fault{
		plan.Crash:          {counted(fault.Crash{Match: match})},
		plan.LostReply:      {dropReply},
		plan.LostWithEvents: {dropReply, at(hold(written))},
		plan.Refusal:        {at(fault.Fail{Times: 1})},
		plan.LastingRefusal: {at(fault.Fail{Match: match})},
		plan.Conflict:       {counted(fault.Conflict{Match: match, Times: 1})},
		plan.Lag:            {hold(race.Resource)},
		plan.LagOwnWrites:   {fault.At{Match: fault.Match{Resource: race.Resource + "/*"}, Fault: hold(race.Resource)}},
		plan.Missed:         faults,
		plan.OlderState:     {counted(fault.OlderState{Match: match})},
		plan.FailedRead:     {counted(fault.Fail{Match: match, Times: 1})},
	}[race.Disturbance]
}

func (t *trial) wasHit() bool {
	return slices.ContainsFunc(t.race.injections, func(i *fault.Injection) bool { return i.Hits() > 0 })
}

// isHeldUp reports whether the race has faults in effect that hold the operator up until they are removed.
func (t *trial) isHeldUp() bool {
	lasting := []plan.Disturbance{plan.LostWithEvents, plan.LastingRefusal, plan.Lag, plan.LagOwnWrites, plan.Missed}
	return slices.Contains(lasting, t.plan.Race.Disturbance) && len(t.race.injections) > 0 && !t.race.ended
}

func (t *trial) removeFaults(ctx context.Context) (err error) {
	ctx, cancel := kube.CleanupContext(ctx)
	defer cancel()
	for _, injection := range t.race.injections {
		err = errors.Join(err, injection.Remove(ctx))
	}
	return err
}

// inject puts the race's faults on the operator. Before its start, that needs the handle of an earlier run.
func (t *trial) inject(ctx context.Context) error {
	if t.handle == nil {
		if err := t.start(ctx, &t.cfg.Operator); err != nil {
			return err
		}
		if err := cmp.Or(t.rewind(ctx), t.storage.Feed.CatchUp(ctx)); err != nil {
			return err
		}
		t.recorded, t.run.Steps[0].Began = history.Now(), history.Now()
	}
	t.race.watched = t.watched()
	return t.addFaults(t.plan.Race)
}

func (t *trial) addFaults(race plan.Race) error {
	for _, f := range faultsOf(race, t.race.watched) {
		injection, err := t.handle.Inject(f)
		if err != nil {
			return err
		}
		t.race.injections, t.run.Pins = append(t.race.injections, injection), append(t.run.Pins, injection.String())
	}
	return nil
}

// doDisturbed does a step. One that itself waits for the operator sees the race's faults end after a while.
func (t *trial) doDisturbed(ctx context.Context, n int) error {
	if err := t.addFaults(t.plan.Step(n).Fault); err != nil {
		return err
	}
	if t.plan.Race == (plan.Race{}) {
		return t.do(ctx, n)
	}
	if n == t.plan.Race.Begins() {
		if err := t.inject(ctx); err != nil {
			return err
		}
	}
	var impatient sync.WaitGroup
	waiting, done := context.WithCancel(ctx)
	defer impatient.Wait()
	defer done()
	if t.isHeldUp() {
		impatient.Go(func() {
			for poll.Pause(waiting, time.Second+2*t.care.SlowestStep) == nil {
				if t.wasHit() {
					_ = t.removeFaults(ctx) // a failure shows in the wait that follows
				}
			}
		})
	}
	err := t.do(ctx, n)
	// A step that needs the operator's earlier work or its webhooks, or that races with it, shows no fault of the operator's.
	if err != nil && n > 0 && (t.isHeldUp() && t.wasHit() || apierrors.IsConflict(err) || t.hasCrashed(ctx)) {
		return fmt.Errorf("%w: %w", errSkip, err)
	}
	return err
}

// hasCrashed reports whether the operator has crashed in the present step.
func (t *trial) hasCrashed(ctx context.Context) bool {
	return t.record(ctx) == nil && slices.ContainsFunc(t.run.During(t.run.Last()), func(r *history.Record) bool {
		return r.Mark != nil && r.Mark.Kind == history.Crashed
	})
}

// waitDisturbed lets the operator do what it can under faults that last, ends those if their time has come, and lets it finish.
func (t *trial) waitDisturbed(ctx context.Context, n int) error {
	race := t.plan.Race
	switch {
	case n > 0 && t.isHeldUp():
		if err := t.idle(ctx); err != nil || n < race.To {
			return err
		}
		// The race's write may come only with a requeue, or in a later step.
		if !t.wasHit() && race.Disturbance != plan.Missed {
			if err := t.finish(ctx); !t.wasHit() && (race.To == 0 || err != nil) {
				return err
			}
		}
	case race.Disturbance == plan.OlderState && n == race.To:
		if err := errors.Join(t.finish(ctx), t.restart(ctx), t.idle(ctx)); err != nil {
			return err
		}
	default:
		return t.finish(ctx)
	}
	t.race.ended = true
	end := t.removeFaults
	if race.Disturbance == plan.Missed {
		end = t.relist
	}
	if err := end(ctx); err != nil {
		return err
	}
	return t.finish(ctx)
}

// relist ends the holds by expiring the watches that have missed something, so that the operator lists anew and sees
// only the present. The resources that the steps have written come first, which makes the order the same in each run.
func (t *trial) relist(ctx context.Context) (err error) {
	if err := t.record(ctx); err != nil {
		return err
	}
	bySteps := sets.New[string]()
	for _, record := range t.run.After(t.run.Steps[t.plan.Race.From].Began) {
		if record.Request != nil && record.Request.Stored && record.Actor.Role == history.Test {
			bySteps.Insert(record.Request.Resource)
		}
	}
	expired, holds, watched := time.Now(), t.race.injections, t.race.watched
	var first, later []int
	wanted := make([]int, len(holds))
	for i, hold := range holds {
		if hold.Hits() == 0 || bySteps.Has(watched[i]) {
			first = append(first, i)
		} else {
			later = append(later, i)
		}
		if hold.Hits() == 0 {
			continue
		}
		wanted[i] = t.countWatches(watched[i], time.Time{})
		expiry, err := t.handle.Inject(fault.ExpireWatch{Match: fault.Match{Resource: watched[i]}})
		if err != nil {
			return err
		}
		if err := expiry.Remove(ctx); err != nil {
			return err
		}
	}
	for _, group := range [][]int{first, later} {
		for _, i := range group {
			err = errors.Join(err, holds[i].Remove(ctx))
		}
		limited, cancel := context.WithTimeout(ctx, relistLimit)
		_ = poll.Until(limited, func(context.Context) error { // an operator that never watches again shows in its outcome
			if slices.ContainsFunc(group, func(i int) bool { return t.countWatches(watched[i], expired) < wanted[i] }) {
				return errors.New("not watching")
			}
			return nil
		})
		cancel()
		err = errors.Join(err, t.idle(ctx))
	}
	return err
}

func (t *trial) countWatches(resource string, since time.Time) (n int) {
	for _, x := range tap.Of(t.handle).Watches() {
		if x.Resource == resource && x.Sent.After(since) {
			n++
		}
	}
	return n
}
