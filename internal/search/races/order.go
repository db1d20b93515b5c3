package races

import (
	"cmp"
	"slices"
	"strings"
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
	case w.Verb == "create" && strings.Contains(w.write.Name, "*") && w.nth <= 1:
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
func (s *survey) riskAt(at place) risk {
	if at.resource != "" && s.steps[at.from].shrunk.Has(at.resource) {
		return ghostly
	}
	least := derived
	for i, w := range s.writes {
		if w.write == at.write && w.step == at.step && w.nth == at.nth || w.Resource == at.resource && w.inStep == at.from {
			least = min(least, s.riskOfWrite(i))
		}
	}
	return least
}

// likeliestFirst returns the places that any of the runs gives a disturbance.
func likeliestFirst(d *disturbance, surveys []*survey) (places []place) {
	runs, risks := map[place]int{}, map[place]risk{}
	for _, s := range surveys {
		for _, at := range d.propose(s) {
			if runs[at] == 0 {
				places, risks[at] = append(places, at), uncertain
			}
			runs[at]++
			if runs[at] == len(surveys) {
				risks[at] = s.riskAt(at)
			}
		}
	}
	slices.SortStableFunc(places, func(a, b place) int { return cmp.Compare(risks[a], risks[b]) })
	return places
}
