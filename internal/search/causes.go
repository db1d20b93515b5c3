package search

import (
	"fmt"
	"slices"

	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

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

// goesWith reports whether two findings are the same but for the name of their object, and come from
// one case, or else from one line of code: under one race, after edits of one part of the spec, or for one field in the children of two kinds.
func (f *finding) goesWith(other *finding) bool {
	isAlike := f.Rule == other.Rule && f.Excuse == nil && other.Excuse == nil && f.Object.Resource == other.Object.Resource && f.Field == other.Field
	race := f.Plan.Race.Disturbance
	isSameRace := race != "" && race == other.Plan.Race.Disturbance
	isSharedCode := f.Field != "" && f.Headline == other.Headline && f.Case.Sample != nil && f.Case.Sample.Object.Kind() != other.Case.Sample.Object.Kind()
	isSameLine := f.Source != "" && f.Source == other.Source && f.Difference.Kind == other.Difference.Kind
	isSameEdit := len(f.Case.Edits) > 0 && f.Case.Overlaps(other.Case)
	shareCase := slices.ContainsFunc(f.cases, func(e *entry) bool { return slices.Contains(other.cases, e) })
	return isAlike && (isSameLine && (isSameRace || isSharedCode || isSameEdit) || shareCase) || shareCase && (f.followsFrom(other) || other.followsFrom(f))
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
