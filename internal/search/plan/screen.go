package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Sweep returns the screen that creates the sample once, and then does what each part does after its own creation.
// The parts either all vary the sample, or all harm a child. It returns a single part as it is.
func Sweep(parts []Case, pods Pods) Case {
	s := parts[0].Sample
	c := Case{Plan: s.Creating().Then(), Sample: s}
	c.Plan.Pods = pods
	for _, part := range parts {
		c.Plan.Steps = append(c.Plan.Steps, part.sweptSteps()...)
	}
	return c.screening(parts, "in turn")
}

// sweptSteps leaves out what would cost a further run or a restart.
func (c Case) sweptSteps() []Step {
	first := c.Plan.Step(c.Sample.CreateStep() + 1)
	if first.Converges = false; len(c.Edits) == 0 {
		return []Step{first}
	}
	return []Step{first, c.Sample.Changing()}
}

// Turn is where a sweep does one of its parts.
type Turn struct {
	Case
	// From and To are the part's first and last step.
	From, To int
}

// Turns returns those of a sweep. Any other case has none.
func (c Case) Turns() (turns []Turn) {
	for i, last := 0, c.Sample.CreateStep(); i < len(c.Parts) && len(c.Edits) == 0; i++ {
		turns = append(turns, Turn{c.Parts[i], last + 1, last + len(c.Parts[i].sweptSteps())})
		last = turns[i].To
	}
	return turns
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
	c.Name, c.Kind, c.Parts = fmt.Sprintf("%s, and %d more %s", parts[0].Name, len(parts)-1, how), parts[0].Kind, parts
	return c
}

// Bundles returns few screens for some cases that vary the sample. No two edits of a screen overlap.
func Bundles(parts []Case) (screens []Case) {
	var groups [][]Case
	for _, part := range parts {
		i := slices.IndexFunc(groups, func(group []Case) bool { return !slices.ContainsFunc(group, part.overlaps) })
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

// overlaps reports whether one of two cases would undo an edit of the other.
func (c Case) overlaps(other Case) bool {
	for _, a := range c.Edits {
		for _, b := range other.Edits {
			var first, second any
			utilruntime.Must(cmp.Or(json.Unmarshal(a.Patch, &first), json.Unmarshal(b.Patch, &second))) // both have been marshalled
			if conflict(first, second) {
				return true
			}
		}
	}
	return false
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
