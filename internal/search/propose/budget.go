package propose

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// arrange orders the cases that each sample has left, and puts them into screens.
// Kinds with the same field usually share the code for it, so a change comes last where a cheaper kind has it too.
func (a *Audit) arrange(b Bench) {
	cheapest := map[string]*subject{}
	for _, s := range a.subjects {
		for _, c := range s.cases {
			if name := plan.NameOf(c.Edits); strings.Contains(name, " spec") && (cheapest[name] == nil || s.Cost < cheapest[name].Cost) {
				cheapest[name] = s
			}
		}
	}
	for _, s := range a.subjects {
		var own, repeated []plan.Case
		for _, c := range s.later {
			if cmp.Or(cheapest[plan.NameOf(c.Edits)], s) == s {
				own = append(own, c)
			} else {
				repeated = append(repeated, c)
			}
		}
		if s.later = append(own, repeated...); a.screens(b, s) {
			s.later = s.inSweeps(b.Named)
		}
		s.later = InTurns(s.later)
	}
}

// setAside returns the sure cases, which it chooses at its first call.
func (s *subject) setAside() []plan.Case {
	if s.sure != nil {
		return s.sure
	}
	budget := caseBudget / 4.0
	for _, c := range InTurns(s.inSweeps(nil)) {
		if budget -= c.Cost(); budget < 0 {
			break
		}
		s.sure = append(s.sure, c)
	}
	s.remove(s.sure)
	return s.sure
}

// isEssential reports whether a case is one of a kind's few without a change. Each is there for rules of its own, so no budget leaves it out.
func (a *Audit) isEssential(s *subject, c plan.Case) bool {
	return !c.Varies() && c.Plan.Race == (plan.Race{}) && (len(c.Parts) > 0 || c.Plan.Step(s.CreateStep()+1).Target == "") && a.isFirstOfItsKind(s)
}

// ahead returns cases that are sure to come in the last batch. The other labs try them while further samples are surveyed.
func (a *Audit) ahead(b Bench) (cases []plan.Case) {
	if i := slices.IndexFunc(a.subjects, func(s *subject) bool { return a.screens(b, s) && !a.mayHaveCheaperKind(s) }); i >= 0 {
		cases = slices.Clone(a.subjects[i].setAside())
	}
	for _, s := range a.subjects {
		for _, c := range s.later {
			if a.screens(b, s) && a.isEssential(s, c) {
				cases = append(cases, c)
			}
		}
	}
	return cases
}

// share returns the cases that the samples have left, in turns, and without a Limit no more than a budget pays for.
func (a *Audit) share(b Bench, budget float64) (all []plan.Case) {
	turns, kept := map[string]float64{}, sets.New(b.Named...)
	for _, s := range a.subjects {
		spent := 0.0
		for _, c := range s.sure {
			kept.Insert(c.Name)
		}
		for _, c := range s.later {
			if a.isEssential(s, c) {
				kept.Insert(c.Name)
			}
		}
		s.later, s.sure = slices.Concat(s.sure, s.later), nil
		for _, c := range s.later {
			turns[c.Name] = spent / s.Worth
			spent += c.Cost()
		}
		all, s.later = append(all, s.later...), nil
	}
	slices.SortStableFunc(all, func(x, y plan.Case) int { return cmp.Compare(turns[x.Name], turns[y.Name]) })
	return slices.DeleteFunc(all, func(c plan.Case) bool {
		budget -= c.Cost()
		isLeftOut := budget < 0 && a.Limit == 0 && !kept.Has(c.Name)
		if isLeftOut {
			a.leaveOutCase(c)
		}
		return isLeftOut
	})
}

// estimateCost goes by what the sample's creation has made, and by the requests and dials of its last reconcile. Those are the same on every machine.
func (s *subject) estimateCost() float64 {
	r, requests := s.plain.Run, 0
	_, records := s.plain.LastReconcile(s.CreateStep())
	for _, record := range records {
		if record.Mark != nil && record.Mark.Kind == history.DialRefused || record.Request != nil && !record.Request.Cached && record.Request.Reconcile != 0 {
			requests++
		}
	}
	objects := len(s.plain.Children(s.CreateStep())) + 3*r.End().CountCreated("pods") + len(r.Steps[r.Last()].Watched)/2
	return max(1, float64(objects+requests/3)/10)
}

// estimateWorth goes by the kinds of child, since more of the operator's code runs for
// each. An operator that waits for what it cannot reach follows few changes.
func (s *subject) estimateWorth() float64 {
	kinds := sets.New("")
	for _, child := range s.plain.Children(s.CreateStep()) {
		kinds.Insert(child.Resource)
	}
	worth := float64(len(kinds))
	if s.plain.Unready() != "" {
		worth /= 2
	}
	return worth
}
