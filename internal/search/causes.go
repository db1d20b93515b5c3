package search

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// byCause returns the findings that are told together, in the order of their first. Accepted ones stand apart.
func byCause(all []*finding) (groups [][]*finding) {
	// leads has for each cause the one under which it is told.
	leads := map[string]string{}
	leadOf := func(f *finding) string { return leads[causeOf(f.Sighting)] }
	for i, f := range all {
		own := causeOf(f.Sighting)
		if kin := slices.DeleteFunc(slices.Clone(all), func(other *finding) bool { return !f.lacksWatchLike(other) }); len(kin) >= rules.ManyUnwatched {
			leads[own] = cmp.Or(leads[own], leadOf(kin[0]))
		}
		if j := slices.IndexFunc(all[:i], f.goesWith); j >= 0 {
			leads[own] = cmp.Or(leads[own], leadOf(all[j]))
		}
		leads[own] = cmp.Or(leads[own], own)
		// Only shared code joins two groups that both have findings already.
		if j := slices.IndexFunc(all[:i], func(other *finding) bool { return f.isAlike(other) && f.sharesCodeWith(other) }); j >= 0 {
			from, to := leads[own], leadOf(all[j])
			for cause, lead := range leads {
				if lead == from {
					leads[cause] = to
				}
			}
		}
	}
	type key struct {
		lead     string
		accepted bool
	}
	indexes := map[key]int{}
	for _, f := range all {
		k := key{leadOf(f), len(f.lines) > 0 && f.Excuse == nil}
		if _, has := indexes[k]; !has {
			indexes[k], groups = len(groups), append(groups, nil)
		}
		groups[indexes[k]] = append(groups[indexes[k]], f)
	}
	return groups
}

// causeOf returns what the findings that are told together have in common: an excuse, a cause that their rule knows, or else the step that has first shown them.
func causeOf(seen *confirm.Sighting) string {
	switch {
	case seen.Excuse != nil:
		return seen.Excuse.Name
	case seen.Cause != "":
		return seen.Cause
	}
	return fmt.Sprint(seen.CaseName(), seen.Plan, seen.Step)
}

// goesWith reports whether two findings are alike, and come from one case, or else from one line of code under one race or after edits of one part of the spec.
func (f *finding) goesWith(other *finding) bool {
	race := f.Plan.Race.Disturbance
	isSameRace := race != "" && race == other.Plan.Race.Disturbance
	isSameEdit := len(f.Case.Edits) > 0 && f.Case.Overlaps(other.Case)
	shareCase := slices.ContainsFunc(f.cases, func(e *entry) bool { return slices.Contains(other.cases, e) })
	return f.isAlike(other) && (f.isAtLineOf(other) && (isSameRace || isSameEdit) || shareCase) || shareCase && (f.followsFrom(other) || other.followsFrom(f))
}

// isAlike reports whether two findings are the same but for the name of their object.
func (f *finding) isAlike(other *finding) bool {
	return f.Rule == other.Rule && f.Excuse == nil && other.Excuse == nil && f.Object.Resource == other.Object.Resource && f.Field == other.Field
}

func (f *finding) isAtLineOf(other *finding) bool {
	return f.Source != "" && f.Source == other.Source && f.Difference.Kind == other.Difference.Kind
}

// sharesCodeWith reports whether one line gets a field wrong in the children of two kinds.
func (f *finding) sharesCodeWith(other *finding) bool {
	return f.isAtLineOf(other) && f.Field != "" && f.Headline == other.Headline && f.Case.Sample != nil && f.Case.Sample.Object.Kind() != other.Case.Sample.Object.Kind()
}

// followsFrom reports whether a finding is about a reference that dangles only after a change, in a child that does not follow that change.
func (f *finding) followsFrom(other *finding) bool {
	return f.Rule == rules.ReferenceDangles && f.Plan.Step(f.Step).Action == plan.Change && other.Rule == rules.ChangeIgnored && f.Object == other.Object &&
		f.Excuse == nil && other.Excuse == nil
}

// lacksWatchLike reports whether both findings are about harm to a child of the same kind of object that goes unnoticed.
func (f *finding) lacksWatchLike(other *finding) bool {
	return f.IsUnwatchedChild() && other.IsUnwatchedChild() && f.Excuse == nil && other.Excuse == nil && f.Case.Sample.Object.Kind() == other.Case.Sample.Object.Kind()
}
