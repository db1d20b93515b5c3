package propose

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

const (
	// maxOrdinary is how many ordinary changes are looked at for one that the operator follows.
	maxOrdinary = 8
	// maxSiblings is the most fields of one object that are set together.
	maxSiblings      = 4
	oneAfterTheOther = "one after the other, "
	longestName      = "use the longest name"
)

// specCases varies each field of the sample, and the fields of each small object together.
func (a *Audit) specCases(ctx context.Context, b Bench, s *subject) (cases []plan.Case, err error) {
	kind, limit := s.Object.Kind(), a.limit(b, s)
	var examples []map[string]any
	for _, example := range a.Examples {
		if example.Kind() == kind && example.Content["apiVersion"] == s.Object.Content["apiVersion"] {
			examples = append(examples, example.Content)
		}
	}
	all, err := vary.Of(s.Object.Content, a.Schema(s.Object), examples...)
	if err != nil {
		return nil, err
	}
	if b.Replay == "" {
		a.addFields(kind, all.Fields)
	}
	named := s.namedEdits(b.Named)
	// The ordinary and the named changes are asked for whatever the limit, so that each shard and each replay has the same.
	var ordinary, asked, left []vary.Change
	for _, c := range all.Changes {
		if c.Ordinary && len(ordinary) < maxOrdinary {
			ordinary = append(ordinary, c)
		} else if slices.ContainsFunc(named, func(names []string) bool { return slices.Contains(names, c.Name) }) {
			asked = append(asked, c)
		}
		if !a.proposed.Has(kind + c.Name) {
			left = append(left, c)
		}
	}
	v := validator{Inquiry: b.Archive.Inquire(ctx, b.Lab, s.cases[0]), valid: map[string]plan.Edit{}, all: all.Changes}
	var edits []plan.Edit
	for first := true; v.Err == nil && (first || len(edits) < limit && len(left) > 0); first = false {
		batch := left[:min(len(left), limit-len(edits))]
		left = left[len(batch):]
		if first {
			v.ask(slices.Concat(ordinary, asked, batch), nameEdits(s.Object))
		} else {
			v.ask(batch, nil)
		}
		for _, c := range batch {
			if edit, isValid := v.valid[c.Name]; isValid {
				edits = append(edits, edit)
				a.proposed.Insert(kind + c.Name)
			}
		}
	}
	for _, c := range left {
		a.proposed.Insert(kind + c.Name)
		a.leaveOut(s.Name+": "+c.Name, kind+" "+c.Field)
	}
	for _, c := range ordinary {
		s.Ordinary = append(s.Ordinary, v.lookUp([]string{c.Name})...)
	}
	groups := append(siblings(edits), crossedSwitches(edits)...)
	for _, edit := range edits {
		cases = append(cases, s.Varied(edit))
		a.reach(kind+" "+edit.Field, untried)
		// A group comes right after the first of its edits.
		for _, group := range groups {
			if group[0].Name == edit.Name {
				cases = append(cases, s.Varied(group...))
			}
		}
	}
	cases = append(cases, s.growthCases(edits)...)
	for _, names := range named {
		if group := v.lookUp(names); len(group) == len(names) {
			cases = slices.Concat(cases, []plan.Case{s.Varied(group...)}, s.growthCases(group))
		}
	}
	if edit, isValid := v.valid[longestName]; isValid && a.isFirst(kind, longestName) {
		cases = append(cases, s.Case("names", longestName, s.Renamed(s.Object.With(edit).Key().Name)))
	}
	return cases, v.Err
}

// growthCases asks for larger volumes, and then for more pods, whose volumes must be as large.
func (s *subject) growthCases(edits []plan.Edit) (cases []plan.Case) {
	const most = 2
	for _, grow := range edits {
		for _, scale := range edits {
			if grow.Grows && scale.Scales && len(cases) < most && !s.Varied(grow).Overlaps(s.Varied(scale)) {
				first, then := s.Changing(grow), s.Changing(grow, scale)
				first.Converges, then.Name = false, "also "+scale.Name
				cases = append(cases, s.Case("growth", oneAfterTheOther+plan.NameOf(then.Edits), s.Creating().Then(first, then)))
			}
		}
	}
	return cases
}

// namedEdits returns, for each of the sample's cases among some names, the names of the edits that it may consist of.
func (s *subject) namedEdits(named []string) (all [][]string) {
	for _, name := range named {
		name, isOurs := strings.CutPrefix(name, s.Name+": ")
		if raced, isRaced := strings.CutPrefix(name, "race on "); isRaced {
			name, _, _ = strings.Cut(raced, ": ")
		}
		if isOurs {
			all = append(all, []string{name}, strings.Split(strings.TrimPrefix(name, oneAfterTheOther), plan.Joiner))
		}
	}
	return all
}

// nameEdits returns longer names, the longest first. They stop at the length of a label's value, which hardly any operator could exceed.
func nameEdits(o plan.Object) (edits []plan.Edit) {
	key := o.Key()
	for more := validation.LabelValueMaxLength - len(key.Name); more > 0; more-- {
		patch := fmt.Appendf(nil, `{"metadata":{"name":%q}}`, key.Name+strings.Repeat("x", more))
		edits = append(edits, plan.Edit{Change: vary.Change{Name: longestName}, Patch: patch})
	}
	return edits
}

// siblings returns the edits that fill in the fields of one small object, for each such object. It also joins
// each value of an enum with the fields beside it, since that value may decide what they do.
func siblings(edits []plan.Edit) (groups [][]plan.Edit) {
	byParent := map[string][]plan.Edit{}
	for _, edit := range edits {
		// A merge patch replaces a whole list, so edits within one cannot be combined.
		if parent := parentOf(edit.Field); !edit.Degenerate && !strings.Contains(parent, "[") {
			byParent[parent] = append(byParent[parent], edit)
		}
	}
	for _, parent := range slices.Sorted(maps.Keys(byParent)) {
		var filling, sure, choices []plan.Edit
		for _, edit := range byParent[parent] {
			switch {
			case edit.Chooses:
				choices = append(choices, edit)
			case edit.Fills && strings.Contains(parent, "."):
				filling = append(filling, edit)
			case edit.Ordinary && !edit.Guess:
				sure = append(sure, edit)
			}
		}
		if len(filling) > 1 {
			groups = append(groups, filling[:min(len(filling), maxSiblings)])
		}
		beside := slices.CompactFunc(slices.Concat(sure, filling), func(a, b plan.Edit) bool { return a.Field == b.Field })
		for i := 0; len(beside) > 0 && i < len(choices); i++ {
			groups = append(groups, slices.Concat(choices[i:i+1], beside[:min(len(beside), maxSiblings-1)]))
		}
	}
	return groups
}

// crossedSwitches turns off each of a few features while others are turned on, since one of those may rely on it.
func crossedSwitches(edits []plan.Edit) (groups [][]plan.Edit) {
	const mostClosed, mostOpened = 4, 9
	var opening, closing []plan.Edit
	for _, edit := range edits {
		switch {
		case strings.Contains(edit.Field, "["):
		case edit.Opens:
			opening = append(opening, edit)
		case edit.Closes:
			closing = append(closing, edit)
		}
	}
	// The switch of a whole feature lies nearer to the top than those of its details.
	slices.SortStableFunc(opening, func(a, b plan.Edit) int { return strings.Count(a.Field, ".") - strings.Count(b.Field, ".") })
	for _, closed := range closing[:min(len(closing), mostClosed)] {
		others := slices.DeleteFunc(slices.Clone(opening), closed.Overlaps)
		for some := range slices.Chunk(others[:min(len(others), mostOpened)], maxSiblings-1) {
			groups = append(groups, append([]plan.Edit{closed}, some...))
		}
	}
	return groups
}

// validator asks the server, by dry runs, which changes of a sample are valid. That covers CEL rules and webhooks.
type validator struct {
	*confirm.Inquiry
	all []vary.Change
	// valid has the first candidate of each change that the server accepts.
	valid   map[string]plan.Edit
	batches int
}

func (v *validator) ask(changes []vary.Change, edits []plan.Edit) {
	s := v.Case.Sample
	for _, c := range changes {
		for _, candidate := range c.Candidates() {
			edit := plan.NewEdit(c, s.Object.Content, candidate)
			edit.Beside = v.beside(c)
			edits = append(edits, edit)
		}
	}
	v.batches++
	step := plan.Step{Action: plan.TryCreate, Name: fmt.Sprint("ask which changes are valid, part ", v.batches), Objects: []plan.Object{s.Object}, Edits: edits}
	r := v.First(s.Creating().UpTo(s.CreateStep() - 1).Then(step)).Run
	for i := 0; r.Passed(s.CreateStep()) && i < len(edits); i++ {
		if _, has := v.valid[edits[i].Name]; !has && r.Steps[s.CreateStep()].Refusals[i] == "" {
			v.valid[edits[i].Name] = edits[i]
		}
	}
}

// beside returns edits of a few other fields for pods in the object that has the field of a change.
func (v *validator) beside(c vary.Change) (edits []plan.Edit) {
	const most = 3
	for i := 0; c.ForPods && i < len(v.all) && len(edits) < most; i++ {
		if other := v.all[i]; other.ForPods && other.Field != c.Field && parentOf(other.Field) == parentOf(c.Field) {
			edits = append(edits, plan.NewEdit(other, v.Case.Sample.Object.Content, other.Candidates()[0]))
		}
	}
	return edits
}

func parentOf(field string) string { return field[:max(0, strings.LastIndex(field, "."))] }

func (v *validator) lookUp(names []string) (edits []plan.Edit) {
	for _, name := range names {
		if edit, isValid := v.valid[name]; isValid && name != longestName {
			edits = append(edits, edit)
		}
	}
	return edits
}
