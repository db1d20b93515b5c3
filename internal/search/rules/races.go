package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// The rules that compare a run with an undisturbed one.
var (
	RaceEndsWrong = &Rule{
		Name: "race-ends-wrong", Grade: Wrong, scope: lastStep, Judge: judgeRace,
		Doc:      "After a crash, a failed request or a lagging cache, an object is missing, extra, different or not replaced at the end, and ten minutes later.",
		Expected: "The operator ends with the same objects as in an undisturbed run.",
		Remedy:   "Make each write safe to repeat, check for each object on its own, and return errors so that the reconcile is tried again.",
	}
	RaceRepeatsWork = &Rule{
		Name: "race-repeats-work", Grade: Wasteful, scope: lastStep, Judge: judgeRepeats,
		Doc:      "After a disturbance, the operator creates or deletes an object more often than in any undisturbed run.",
		Expected: "What holds data or runs work is made and deleted once.",
		Remedy:   "Give the object a fixed name, and delete it with a precondition on its UID.",
	}
	Unrepeatable = &Rule{
		Name: "unrepeatable", Grade: Wrong, scope: lastStep, Judge: judgeRepeatability,
		Doc:      "The same steps of a scenario, with no disturbance, end with other objects than they have before.",
		Expected: "The same steps end with the same objects.",
		Remedy:   "Look for a race between the operator's own controllers, or add a mask for an object that comes by chance.",
	}
)

// HidesStates reports whether a race may rightly have kept the operator from acting on a state. A lag that hides only its own writes has not.
func HidesStates(x evidence.Exhibit) bool {
	race := x.Plan.Race
	if race.Resource == "" || race.From < race.To || race.From > x.Run.Last() {
		return race.From > 0
	}
	return slices.ContainsFunc(x.Run.During(race.From), func(record *history.Record) bool {
		return record.Change != nil && record.Change.Resource == race.Resource && !x.Run.ByOperator(x.Run.WriterOf(record))
	})
}

// isComparable reports whether a run has had a race and has got to its end. A failed Check or Always does not keep it from that.
func isComparable(x evidence.Exhibit) bool {
	endsEarly := func(f played.Failure) bool { return f.Kind != played.CheckFailed && f.Kind != played.InvariantBroken }
	return x.Plan.Race != plan.Race{} && x.Run.Skipped == "" && x.Run.Last() == len(x.Plan.Steps) && !slices.ContainsFunc(x.Run.Failures, endsEarly)
}

// disturbed returns the finding for a difference from the undisturbed run. The race, and not a write, is what it points to.
func disturbed(x evidence.Exhibit, step int, d compare.Difference) Finding {
	f := differing(x, step, d, x.Plan.Under(plan.Race{}), step, plan.Undisturbed)
	wrong := strings.TrimSpace(fmt.Sprint(d.Kind, " ", short(f.Field)))
	f.Focus, f.Headline = 0, fmt.Sprintf("%s %s after %s", aKind(x, d.ID.Resource), wrong, x.Plan.Race.Disturbance.Noun())
	return f
}

func judgeRace(x evidence.Exhibit, last int) (all []Finding) {
	if !isComparable(x) {
		return nil
	}
	add := func(step int, d compare.Difference) {
		f := disturbed(x, step, d)
		if step < last {
			f.Text = "after " + x.Run.StepName(step) + ", " + f.Text
		}
		i := slices.IndexFunc(all, func(other Finding) bool { return other.Object != d.ID && other.Difference.Key() == d.Key() })
		if i < 0 {
			all = append(all, f)
		} else if first := &all[i]; first.Mask.Name == first.Object.Name {
			first.Mask.Name = d.ID.Series().Name
			first.Text += ", and likewise for others named " + first.Mask.Name
		}
	}
	for step := last; step == last || x.Case.EveryStep && step >= 0; step-- {
		for _, d := range x.Compare(step, x.Plan.Under(plan.Race{}), step) {
			if step == last || x.Run.Steps[step].Finished {
				add(step, d)
			}
		}
	}
	for _, d := range counts(x, compare.NotReplaced) {
		if !HidesStates(x) {
			add(last, d)
		}
	}
	return all
}

// counts returns the objects that were made or replaced more or less often than undisturbed, but for those that end differently anyway.
func counts(x evidence.Exhibit, kind compare.Kind) []compare.Difference {
	undisturbed, last := x.Plan.Under(plan.Race{}), x.Run.Last()
	var ends []*facts.State
	for _, run := range x.Baseline(undisturbed, last) {
		ends = append(ends, run.State(last))
	}
	if len(ends) == 0 {
		return nil
	}
	return slices.DeleteFunc(x.Known().CompareCounts(ends, x.Run.End()), func(d compare.Difference) bool {
		return d.Kind != kind || slices.ContainsFunc(x.Compare(last, undisturbed, last), func(other compare.Difference) bool {
			return other.ID.Series() == d.ID.Series() && !other.IsHistory(HidesStates(x))
		})
	})
}

func judgeRepeats(x evidence.Exhibit, last int) (all []Finding) {
	if !isComparable(x) {
		return nil
	}
	for _, d := range counts(x, compare.TooOften) {
		all = append(all, disturbed(x, last, d))
	}
	return all
}

func judgeRepeatability(x evidence.Exhibit, _ int) (all []Finding) {
	if x.Case.Sample != nil || !x.Plan.Shared {
		return nil
	}
	for _, d := range x.Oddities() {
		all = append(all, Finding{
			Object: d.ID, Certain: true, Text: Describe(d, "in the first run"), Mask: compare.Mask{Resource: d.ID.Resource, Name: d.ID.Name},
			Headline: aKind(x, d.ID.Resource) + " is there after some undisturbed runs, and not after others",
		})
	}
	return all
}
