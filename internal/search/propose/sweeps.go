package propose

import (
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

const (
	// A sample with more than fewChanges changes has all but the likeliest, and the harm to its children, tried in sweeps of sweepSize.
	fewChanges, likeliestChanges, sweepSize = 40, 16, 32
	// sweptChanges is the most changes of such a sample.
	sweptChanges = 480
)

// inSweeps returns a sample's cases, with sweeps in place of those that can be part of one. A named case stays as it is.
func (s *subject) inSweeps(q *confirm.Inquiry, named []string) (cases []plan.Case) {
	var changes, deletions, edits []plan.Case
	for _, c := range s.cases {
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
		return s.cases
	}
	var sweeps []plan.Case
	pods := s.podsForSweeps(q)
	for parts := range slices.Chunk(changes[likeliestChanges:], sweepSize) {
		sweeps = append(sweeps, plan.Sweep(parts, pods))
	}
	// The deletions come first, since an edit that is not put right may keep the operator polling.
	for parts := range slices.Chunk(append(deletions, edits...), sweepSize) {
		sweeps = append(sweeps, plan.Sweep(parts, s.Pods))
	}
	return slices.Insert(cases, 1, slices.Concat(changes[:likeliestChanges], sweeps)...)
}

// podsForSweeps keeps the pods from starting, which spares each change a rollout, if the operator follows changes all the same.
func (s *subject) podsForSweeps(q *confirm.Inquiry) plan.Pods {
	const most = 5
	if s.Pods == plan.PodsHeld || !s.plain.HasWorkloads() {
		return s.Pods
	}
	p, created := s.CreatingWith(plan.PodsHeld), s.CreateStep()
	for _, edit := range s.Ordinary[:min(len(s.Ordinary), most)] {
		p = p.Then(s.Changing(edit))
	}
	x, updates := q.First(p), 0
	for step := created; step <= len(p.Steps) && x.Run.Passed(step); step++ {
		if step > created && slices.ContainsFunc(x.ChildChanges(step), func(r *history.Record) bool { return facts.IsWorkload(r.Change.Resource) }) {
			updates++
		}
	}
	// The first update shows little, since an operator may wait for its own rollout only.
	if updates < 2 || x.HasNewTrouble(created) || len(x.Children(created)) < len(s.plain.Children(created)) {
		return s.Pods
	}
	return plan.PodsHeld
}
