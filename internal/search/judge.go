package search

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/propose"
	"github.com/steadyenv/steadyenv/internal/search/report"
)

// Judge returns the report that saved evidence gives by today's rules and excuses. It needs no cluster.
func Judge(ctx context.Context, all ...*evidence.Evidence) *report.Report {
	s := &search{proposer: &propose.Scenario{}, began: time.Now(), tally: newTally(), proposedAll: true}
	s.examiner.IsKnown = s.isKnown
	sightings := map[*evidence.Evidence][]*confirm.Sighting{}
	for _, e := range all {
		sightings[e] = confirm.Sightings(e)
	}
	// A finding was replayed only for the first case that showed it, so that case must come first again.
	replays := func(e *evidence.Evidence) (most int) {
		for _, seen := range sightings[e] {
			most = max(most, seen.Replays)
		}
		return most
	}
	var missing []string
	for i, e := range slices.SortedStableFunc(slices.Values(all), func(a, b *evidence.Evidence) int { return replays(b) - replays(a) }) {
		outcome := s.examiner.Conclude(e, sightings[e])
		s.entries = append(s.entries, &entry{Case: e.Case, order: []int{i}, tried: true, skipped: outcome.Skipped})
		s.add(s.entries[i], outcome)
		if len(e.Missing) > 0 {
			missing = append(missing, fmt.Sprintf("%s needs a run that was not saved: %s", e.Case.Name, e.Missing[0]))
		}
	}
	s.cutShort = 0
	r := s.report(ctx, nil)
	r.Unjudged = append(r.Unjudged, missing...)
	_ = r.Conclude() // the verdict says the same
	return r
}
