package confirm

import (
	"slices"

	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/excuses"
)

const (
	// A finding that has not come again in giveUpAfter replays is left unconfirmed, and none gets more than maxReplays.
	giveUpAfter, maxReplays = 5, 12
	// A finding needs so many replays that show it, and odds as low as these that
	// chance would have put it into those and into no run of the baseline. A note needs less.
	findingHits, findingOdds = 3, 1.0 / 200
	noteHits, noteOdds       = 2, 1.0 / 10
	// usualRuns is how many runs of a baseline give those odds to a finding that always comes. One that does not gets up to mostRuns.
	usualRuns, mostRuns = 9, 40
)

// Sighting is a finding as one run has first shown it, with how often the later runs of that plan have shown it again.
type Sighting struct {
	excuses.Judged
	ID            string
	Hits, Replays int
	// baselineRuns counts those that lack it.
	baselineRuns int
}

// Identity is equal for the sightings of one finding, or of one note.
type Identity struct {
	ID     string
	Excuse *excuses.Excuse
}

// Identity returns the sighting's.
func (s *Sighting) Identity() Identity { return Identity{s.ID, s.Excuse} }

// Sightings judges all runs that the evidence has of the case's plans, by all that is known of chance by now.
func Sightings(e *evidence.Evidence) (all []*Sighting) {
	e.Known() // a step that looks for its target needs that, and cannot play a baseline in the middle of its run
	for _, p := range e.Plans() {
		var ofPlan []*Sighting
		for n := 0; n == 0 || n < len(e.Runs[p.String()]); n++ {
			earlier, shown := len(ofPlan), map[Identity]bool{}
			for _, j := range excuses.Judge(e.Nth(p, n)) {
				seen := &Sighting{Judged: j, ID: j.ID()}
				isSame := func(other *Sighting) bool { return other.Identity() == seen.Identity() }
				if shown[seen.Identity()] = true; !slices.ContainsFunc(ofPlan, isSame) && !slices.ContainsFunc(all, isSame) {
					ofPlan = append(ofPlan, seen)
				}
			}
			for _, seen := range ofPlan[:earlier] {
				if seen.Replays++; shown[seen.Identity()] {
					seen.Hits++
				}
			}
		}
		all = append(all, ofPlan...)
	}
	for _, seen := range all {
		if b := seen.Against; b != nil {
			seen.baselineRuns = len(e.Baseline(*b, seen.AgainstStep))
		}
	}
	return all
}

// IsProven reports whether the runs so far leave no room for chance.
func (s *Sighting) IsProven() bool {
	hits, odds := findingHits, findingOdds
	if s.Excuse != nil {
		hits, odds = noteHits, noteOdds
	}
	switch {
	case s.Certain, s.Excuse != nil && (s.Plan.Tolerant || s.Excuse.Unjudged || s.Against == nil):
		return true
	case s.Against == nil: // a failure is wrong whatever other runs do
		return s.Hits >= noteHits
	}
	return s.Hits >= hits && (s.Replays >= maxReplays || oddsByChance(s.Hits, s.Replays, s.baselineRuns) <= odds)
}

// IsHopeless reports whether further replays would not prove it. A note fails nothing, so it is not worth many.
func (s *Sighting) IsHopeless() bool {
	return (s.Hits == 0 || s.Excuse != nil) && s.Replays >= giveUpAfter || s.Excuse != nil && s.Replays-s.Hits >= noteHits || s.Replays >= maxReplays
}

// oddsByChance is how likely it is that something that happens in so many of all runs
// falls only on the replays, if the case makes no difference. This is Fisher's exact test.
func oddsByChance(hits, replays, baselineRuns int) float64 {
	odds := 1.0
	for i := range hits {
		odds *= float64(replays-i) / float64(replays+baselineRuns-i)
	}
	return odds
}

// furtherBaselineRuns returns how many to play before the sighting is judged again. They may show it to be chance.
func (s *Sighting) furtherBaselineRuns() int {
	switch {
	case s.Against == nil:
	case s.baselineRuns < usualRuns && s.Excuse == nil:
		return min(usualRuns-s.baselineRuns, (usualRuns+findingHits-1)/findingHits)
	case s.baselineRuns < usualRuns, s.baselineRuns < mostRuns && s.Hits < s.Replays:
		return 1
	}
	return 0
}
