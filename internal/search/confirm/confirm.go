// Package confirm tells findings from chance and from slowness, by replays. It also knows which findings the user has accepted.
package confirm

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/excuses"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// maxStarts bounds how often a case is begun anew because the operator has turned out to need more time.
const maxStarts = 4

// Outcome is what a case has shown.
type Outcome struct {
	*evidence.Evidence
	// Tried is set once the case's first runs have ended, and Skipped if those could not be carried out or judged.
	Tried, Skipped bool
	Sightings      []*Sighting
	// Unconfirmed has what came too seldom, or whose replays were cut short.
	Unconfirmed []*Sighting
	// Next has the cases that a screen leads to.
	Next []plan.Case
}

// Examiner examines the cases of one search.
type Examiner struct {
	Archive
	Accepted Accepted
	// IsKnown reports whether another case has confirmed the finding, so that it needs no replay.
	IsKnown func(*Sighting) bool
	// HasFinding is IsKnown for that very identity, and not for another with its cause.
	HasFinding func(*Sighting) bool
}

// Examine tries a case within limited, and follows up what it shows within ctx. The outcome is good even if there is an error.
func (x *Examiner) Examine(ctx, limited context.Context, player Player, c plan.Case) (Outcome, error) {
	return x.examine(ctx, x.Inquire(limited, player, c))
}

func (x *Examiner) examine(ctx context.Context, q *Inquiry) (Outcome, error) {
	c := q.Case
	if len(c.Parts) > 0 {
		next := x.sift(q)
		return Outcome{Evidence: q.Evidence, Tried: q.Err == nil, Next: next}, q.Err
	}
	sightings := Sightings(q.Evidence)
	// A finding that the user has accepted may come only sometimes.
	for n := 1; n <= giveUpAfter && q.Err == nil && !x.Replayed && x.Accepted.lacks(c, sightings); n++ {
		q.Nth(c.Plan, n)
		sightings = Sightings(q.Evidence)
	}
	if q.Err != nil {
		return Outcome{Evidence: q.Evidence}, q.Err
	}
	q.ctx = ctx
	if smaller, found, err := x.shrink(ctx, q.player, c, sightings); found || err != nil {
		return smaller, err
	}
	sightings = x.followUp(q, sightings)
	return x.Conclude(q.Evidence, sightings), q.Err
}

// Conclude returns the outcome of the sightings in some evidence, and asks for no replay.
func (x *Examiner) Conclude(e *evidence.Evidence, sightings []*Sighting) Outcome {
	o := Outcome{Evidence: e, Tried: true, Sightings: undisturbedFailures(e)}
	unjudged := e.First(e.Plans()[0]).Run.Skipped != ""
	for _, seen := range sightings {
		if x.isSettled(seen, sightings) {
			o.Sightings, unjudged = append(o.Sightings, seen), unjudged || seen.Excuse != nil && seen.Excuse.Unjudged && !isUsual(seen)
		} else {
			o.Unconfirmed = append(o.Unconfirmed, seen)
		}
	}
	o.Skipped = unjudged && !slices.ContainsFunc(o.Sightings, func(seen *Sighting) bool { return seen.Excuse == nil })
	return o
}

// isUsual reports whether a sighting is about trouble that the plain sample has too, which says nothing about this case.
func isUsual(seen *Sighting) bool {
	return seen.Rule == rules.ReconcileFails && !seen.HasNewTrouble(seen.Step)
}

// isSettled reports whether a sighting needs no replay, perhaps because another of its case has the same cause and is proven.
func (x *Examiner) isSettled(seen *Sighting, ofCase []*Sighting) bool {
	vouches := func(other *Sighting) bool {
		return seen.Cause != "" && other.Cause == seen.Cause && other.Excuse == nil && other.IsProven()
	}
	return seen.IsProven() || seen.Excuse == nil && (x.Accepted.Covers(seen) || slices.ContainsFunc(ofCase, vouches)) || x.IsKnown(seen)
}

// shrink returns the outcome of a smaller case, if one shows all the findings too.
func (x *Examiner) shrink(ctx context.Context, player Player, c plan.Case, sightings []*Sighting) (_ Outcome, found bool, err error) {
	findings := slices.DeleteFunc(slices.Clone(sightings), func(seen *Sighting) bool { return seen.Excuse != nil })
	for i := 0; len(findings) > 0 && i < len(c.Smaller()); i++ {
		q := x.Inquire(ctx, player, c.Smaller()[i])
		// What the creation has shown, that of the smaller case must show too, and its other runs are spared if it does not.
		if first := findings[0]; first.Step == c.Sample.CreateStep() && !slices.ContainsFunc(rules.Judge(q.First(c.Sample.Direct(q.Case.Edits...))),
			func(f rules.Finding) bool { return f.ID() == first.ID }) && q.Err == nil {
			continue
		}
		o, err := x.examine(ctx, q)
		isLost := func(seen *Sighting) bool {
			return !slices.ContainsFunc(o.Sightings, func(other *Sighting) bool { return other.ID == seen.ID })
		}
		if err != nil || !slices.ContainsFunc(findings, isLost) {
			return o, true, err
		}
	}
	return Outcome{}, false, nil
}

// followUp replays the plans of the open sightings, and their baselines, until enough is known of each.
func (x *Examiner) followUp(q *Inquiry, sightings []*Sighting) []*Sighting {
	careful, starts := sets.New[string](), 1
	for range 2 * maxReplays {
		open := slices.DeleteFunc(slices.Clone(sightings), func(seen *Sighting) bool { return x.isSettled(seen, sightings) || seen.IsHopeless() })
		if len(open) == 0 {
			break
		}
		wanted := map[string]bool{}
		for _, seen := range open {
			if key := seen.Plan.String(); !wanted[key] {
				wanted[key] = true
				// A plan's first replay shows that no short cut is to blame. Once one has been, all runs are as careful.
				if starts == 1 {
					q.care.Suspects = nil
				}
				if !careful.Has(key) {
					q.care.Suspects = append(q.care.Suspects, suspects(open, key)...)
					careful.Insert(key)
				}
				again := q.Nth(seen.Plan, len(q.Runs[key])).Run
				if expected := q.habitsFor(seen.Plan).With(q.care.Habits); again.Habits.Exceed(expected) && starts < maxStarts && !seen.Plan.Shared {
					q.care.Habits, starts, open = expected.With(again.Habits), starts+1, nil
					q.reset(q.Case, map[string][]*played.Run{key: {again}})
					break
				}
			}
		}
		if starts == 1 {
			q.care.Suspects = nil
		}
		extendBaselines(q, open)
		later := Sightings(q.Evidence)
		if q.Err != nil {
			break
		}
		sightings = later
	}
	return sightings
}

// suspects returns the steps of a plan after which more time might mend what is wrong.
func suspects(open []*Sighting, key string) (steps []int) {
	for _, seen := range open {
		if seen.Plan.String() == key && seen.Rule != rules.WriteRefused && seen.Rule != rules.ChangesAtRest && seen.Rule != rules.FailedReadHarms {
			steps = append(steps, seen.Step)
		}
	}
	return steps
}

func extendBaselines(q *Inquiry, open []*Sighting) {
	had := map[string]int{}
	for key, runs := range q.Runs {
		had[key] = len(runs)
	}
	for _, seen := range open {
		if more := seen.furtherBaselineRuns(); more > 0 {
			p := seen.Against.Through(seen.AgainstStep)
			q.Nth(p, had[p.String()]+more-1)
			q.Baseline(*seen.Against, seen.AgainstStep)
		}
	}
}

// undisturbedFailures returns what has gone wrong in the later undisturbed runs of a scenario, although its first ones were sound.
func undisturbedFailures(e *evidence.Evidence) (all []*Sighting) {
	undisturbed := e.Case.Plan.Under(plan.Race{})
	for n := evidence.UsualRuns; e.Case.Sample == nil && n < len(e.Runs[undisturbed.String()]); n++ {
		for _, j := range excuses.Judge(e.Nth(undisturbed, n)) {
			all = append(all, &Sighting{Judged: j, ID: j.ID()})
		}
	}
	return all
}

// CaseName returns the name of the case that has shown a sighting, or [plan.Undisturbed] if a scenario's baseline has.
func (s *Sighting) CaseName() string {
	if s.Case.Sample == nil && s.Plan.Shared {
		return plan.Undisturbed
	}
	return s.Case.Name
}

// BehavesAlike returns an error unless a further player ends the plan that a case is compared with as the first one has.
func (x *Examiner) BehavesAlike(ctx context.Context, player Player, c plan.Case) error {
	q, p := x.Inquire(ctx, player, c), c.Plan.Under(plan.Race{})
	if c.Sample != nil {
		p = c.Sample.Creating()
	}
	if !slices.ContainsFunc(q.Baseline(p, len(p.Steps)), (*played.Run).IsSound) || !q.Nth(p, len(q.Runs[p.String()])-1).Run.IsSound() {
		return q.Err
	}
	// The run goes into this evidence alone, and not into the archive.
	r, err := player.Play(ctx, p, played.Care{Habits: q.habitsFor(p)})
	if err != nil {
		return err
	}
	q.Runs[p.String()] = append(q.Runs[p.String()], r)
	const question = "an undisturbed run ends differently there; do the steps use the client and the Cluster that they are given?"
	if len(r.Failures) > 0 {
		return fmt.Errorf("%s %s", question, q.Hider.Hide(r.Failures[0].Text))
	}
	if odd := q.Nth(p, len(q.Runs[p.String()])-1).Oddities(); len(odd) > 0 {
		return fmt.Errorf("%s %s", question, rules.Describe(odd[0], "on the first cluster"))
	}
	return nil
}
