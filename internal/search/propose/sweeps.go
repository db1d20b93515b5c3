package propose

import (
	"slices"

	"github.com/steadyenv/steadyenv/internal/search/plan"
)

const (
	// A sample with more than fewChanges changes has all but the likeliest, and the harm to its children, tried in sweeps of sweepSize.
	// The more a sample costs, the fewer count as the likeliest.
	fewChanges, likeliestChanges, sweepSize = 40, 16, 32
	// sweptChanges is the most changes of such a sample.
	sweptChanges = 480
)

// inSweeps returns the cases that a sample has left, with sweeps in place of those that can be part of one. A named case stays as it is.
func (s *subject) inSweeps(named []string) (cases []plan.Case) {
	var changes, deletions, edits []plan.Case
	for _, c := range s.later {
		switch harm := c.Plan.Step(s.CreateStep() + 1); {
		case slices.Contains(named, c.Name):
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
	if len(changes) <= fewChanges {
		return s.later
	}
	var sweeps []plan.Case
	alone := max(2, int(likeliestChanges/s.Cost/s.Cost))
	for parts := range slices.Chunk(changes[alone:], sweepSize) {
		// A sweep takes long, so it waits for its turn among the changes, and the first cases of every other kind come before it.
		sweep := plan.Sweep(parts)
		sweep.Kind = parts[0].Kind
		sweeps = append(sweeps, sweep)
	}
	// The deletions come first, since an edit that is not put right may keep the operator polling.
	for parts := range slices.Chunk(append(deletions, edits...), sweepSize) {
		sweeps = append(sweeps, plan.Sweep(parts))
	}
	return slices.Concat(changes[:alone], sweeps, cases)
}
