package propose

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/search/plan"
)

const (
	// A sample with more than fewChanges changes has all but the likeliest, and the harm to its children, tried in sweeps of sweepSize.
	// The more a sample costs, the lower the first two numbers are.
	fewChanges, likeliestChanges, sweepSize = 40, 6, 32
	// sweptChanges is the most changes of such a sample. A second one of its kind mostly runs the same code, and gets furtherChanges.
	sweptChanges, furtherChanges = 480, 120
)

// inSweeps returns the cases that a sample has left, with sweeps in place of those that can be part of one. A named case stays as it is.
func (s *subject) inSweeps(named []string) (cases []plan.Case) {
	all := slices.DeleteFunc(slices.Clone(s.cases), func(c plan.Case) bool { return len(c.Edits) == 0 })
	if len(all) <= max(likeliestChanges, int(fewChanges/s.Cost)) {
		return s.later
	}
	likeliest := all[:max(2, int(likeliestChanges/s.Cost/s.Cost))]
	var changes, deletions, edits []plan.Case
	for _, c := range s.later {
		switch harm := c.Plan.Step(s.CreateStep() + 1); {
		case slices.Contains(named, c.Name), slices.ContainsFunc(likeliest, func(other plan.Case) bool { return other.Name == c.Name }):
			cases = append(cases, c)
		case len(c.Edits) > 0:
			changes = append(changes, c)
		case harm.Target != "" && harm.Action == plan.Delete:
			deletions = append(deletions, c)
		case harm.Target != "":
			edits = append(edits, c)
		default:
			cases = append(cases, c)
		}
	}
	var sweeps []plan.Case
	for parts := range slices.Chunk(changes, sweepSize) {
		sweeps = append(sweeps, plan.Sweep(parts))
	}
	// The deletions come first, since an edit that is not put right may keep the operator polling.
	for parts := range slices.Chunk(append(deletions, edits...), sweepSize) {
		sweeps = append(sweeps, plan.Sweep(parts))
	}
	return slices.Concat(sweeps, cases)
}

// takeFirstSweeps returns the first sweep of changes and the first of harm to children. Those do not wait for the other samples.
func (s *subject) takeFirstSweeps(named []string) (first []plan.Case) {
	for _, c := range s.inSweeps(named) {
		if len(c.Parts) > 0 && !slices.ContainsFunc(first, func(other plan.Case) bool { return other.Varies() == c.Varies() }) {
			first = append(first, c)
		}
	}
	s.remove(first)
	return first
}

// remove takes some cases, and the parts of screens, out of those that the sample has left.
func (s *subject) remove(cases []plan.Case) {
	names := sets.New[string]()
	for _, c := range cases {
		for _, part := range append(slices.Clone(c.Parts), c) {
			names.Insert(part.Name)
		}
	}
	s.later = slices.DeleteFunc(s.later, func(c plan.Case) bool { return names.Has(c.Name) })
}
