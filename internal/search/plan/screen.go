package plan

import (
	"fmt"
	"iter"
	"reflect"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/codec"
)

// Sweep returns the screen that creates the sample once, and then has one step for each part: the one that follows the part's own creation.
// It ends by changing the sample back if the parts vary it, and otherwise with a restart. Sweep returns a single part as it is.
func Sweep(parts []Case) Case {
	s, last := parts[0].Sample, Restarting
	if len(parts[0].Edits) > 0 {
		last = s.Changing()
	}
	c := Case{Plan: s.Creating().Then(), Sample: s}
	for _, part := range parts {
		c.Plan.Steps = append(c.Plan.Steps, part.Plan.Step(s.CreateStep()+1))
	}
	c.Plan.Steps = append(c.Plan.Steps, last)
	for i := range c.Plan.Steps {
		// Each comparison with a sample that was created so would take a further run.
		c.Plan.Steps[i].Converges, c.Plan.Steps[i].MayBeRefused = false, true
	}
	return c.screening(parts, "in turn")
}

// Turns yields the parts of a sweep, each with its step. Any other case has none.
func (c Case) Turns() iter.Seq2[int, Case] {
	return func(yield func(int, Case) bool) {
		for i, part := range c.Parts {
			if len(c.Edits) > 0 || !yield(c.Sample.CreateStep()+1+i, part) {
				return
			}
		}
	}
}

// Bundle returns the screen that makes the edits of all parts together. It returns a single part as it is.
func Bundle(parts []Case) Case {
	var edits []Edit
	for _, part := range parts {
		edits = append(edits, part.Edits...)
	}
	return parts[0].Sample.Varied(edits...).screening(parts, "at once")
}

func (c Case) screening(parts []Case, how string) Case {
	if len(parts) == 1 {
		return parts[0]
	}
	c.Name, c.Kind, c.Parts = fmt.Sprintf("%s, and %d more %s", parts[0].Name, len(parts)-1, how), "screens of "+parts[0].Kind, parts
	return c
}

// Bundles returns few screens for some cases that vary the sample. No two edits of a screen overlap.
func Bundles(parts []Case) (screens []Case) {
	var groups [][]Case
	for _, part := range parts {
		i := slices.IndexFunc(groups, func(group []Case) bool { return !slices.ContainsFunc(group, part.Overlaps) })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], part)
	}
	for _, group := range groups {
		screens = append(screens, Bundle(group))
	}
	return screens
}

// Overlaps reports whether one of two cases would undo an edit of the other.
func (c Case) Overlaps(other Case) bool {
	return slices.ContainsFunc(c.Edits, func(edit Edit) bool { return slices.ContainsFunc(other.Edits, edit.Overlaps) })
}

// Overlaps reports whether one of two edits would undo the other.
func (e Edit) Overlaps(other Edit) bool {
	return conflict(codec.Fields(e.Patch), codec.Fields(other.Patch))
}

// conflict reports whether two merge patches give one field different values.
func conflict(first, second any) bool {
	a, isObject := first.(map[string]any)
	b, alsoObject := second.(map[string]any)
	if !isObject || !alsoObject || len(a) == 0 || len(b) == 0 {
		return !reflect.DeepEqual(first, second)
	}
	for key, value := range a {
		if theirs, inBoth := b[key]; inBoth && conflict(value, theirs) {
			return true
		}
	}
	return false
}
