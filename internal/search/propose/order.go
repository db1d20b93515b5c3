package propose

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// risk orders places by how often a disturbance there shows a bug, the likeliest first.
type risk int

const (
	// doubled is the first create of a generated name, which a retry would make twice.
	doubled risk = iota
	// ghostly is a lag through which a cache shows an object that has been deleted.
	ghostly
	// paired is one of two writes in a row to the same object, which together make one change.
	paired
	// destructive is a write that overwrites or deletes what a later reconcile would need to see that work is left.
	destructive
	// repeatable is the create of a fixed name.
	repeatable
	// derived is the write of a status, which most operators work out anew each time.
	derived
	// uncertain is a place that not every undisturbed run has.
	uncertain
)

func (s *survey) riskOfWrite(i int) risk {
	w := s.writes[i]
	isPairedWith := func(j int) bool {
		return j >= 0 && j < len(s.writes) && s.writes[j].Object == w.Object && s.writes[j].Subresource == "" && s.writes[j].inStep == w.inStep
	}
	switch {
	case w.Verb == "create" && strings.Contains(w.place.Request.Name, "*") && w.place.Nth <= 1:
		return doubled
	case w.Subresource == "status":
		return derived
	case isPairedWith(i-1) || isPairedWith(i+1):
		return paired
	case w.Verb != "create":
		return destructive
	}
	return repeatable
}

// riskAt returns that of the place's write, or for a lag that of the riskiest write that it hides.
func (s *survey) riskAt(at plan.Race) risk {
	if at.Resource != "" && s.steps[at.From].shrunk.Has(at.Resource) {
		return ghostly
	}
	least := derived
	for i, w := range s.writes {
		if w.place.Request == at.Request && w.place.Step == at.Step && w.place.Nth == at.Nth || w.Resource == at.Resource && w.inStep == at.From {
			least = min(least, s.riskOfWrite(i))
		}
	}
	return least
}

// likeliestFirst returns the races that any of the runs gives a disturbance, from a step on.
func likeliestFirst(d plan.Disturbance, surveys []*survey, from int) (races []plan.Race) {
	runs, risks := map[plan.Race]sets.Set[*survey]{}, map[plan.Race]risk{}
	for _, s := range surveys {
		for _, race := range s.places(d, from) {
			race.Disturbance = d
			if runs[race] == nil {
				races, runs[race], risks[race] = append(races, race), sets.New[*survey](), uncertain
			}
			if runs[race].Insert(s).Len() == len(surveys) {
				risks[race] = s.riskAt(race)
			}
		}
	}
	slices.SortStableFunc(races, func(a, b plan.Race) int { return cmp.Compare(risks[a], risks[b]) })
	return races
}

// InTurns gives the first case of each kind, then the second of each, and so on.
func InTurns(cases []plan.Case) []plan.Case {
	turns, kinds, counts := map[string]int{}, map[string]int{}, map[string]int{}
	for _, c := range cases {
		if counts[c.Kind] == 0 {
			kinds[c.Kind] = len(kinds)
		}
		turns[c.Name] = counts[c.Kind]
		counts[c.Kind]++
	}
	return slices.SortedStableFunc(slices.Values(cases), func(a, b plan.Case) int {
		return cmp.Or(turns[a.Name]-turns[b.Name], kinds[a.Kind]-kinds[b.Kind])
	})
}
