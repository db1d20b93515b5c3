package search

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Finding has the fields of explore.Finding, where they are described.
type Finding = struct {
	Plan        string
	Grade       string
	Story       string
	Differences []string
	Writes      []string
	Missing     []string
	AlsoBy      []string
	Accept      []string
	Ignore      []string
	Pin         string
	Timeline    string
	Log         []string
}

// Told is the public type of a finding.
type Told interface {
	~Finding
	Summary() string
}

// Report has the fields of explore.Report, where they are described.
type Report[F Told] struct {
	Trials       int
	Findings     []F
	Notes        []F
	Accepted     []F
	NotTried     int
	NotTriggered int
	Unconfirmed  []string
	ByChance     []string
	Unmatched    []string
	Tried        map[string]time.Duration
	Untried      []string
	Coverage     []string
}

func newReport[F Told](s *search) *Report[F] {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &Report[F]{Unconfirmed: s.unconfirmed, ByChance: s.learnt.ByChance(), Tried: map[string]time.Duration{}}
	for _, e := range s.entries {
		if !e.tried {
			r.NotTried, r.Untried = r.NotTried+1, append(r.Untried, e.Name)
			continue
		}
		r.Trials, r.Tried[e.Name] = r.Trials+1, e.took
		if e.skipped {
			r.NotTriggered++
		}
	}
	switch {
	case s.cfg.Replay == "":
		for _, line := range s.unmatched() {
			r.Unmatched = append(r.Unmatched, fmt.Sprintf("%q in Accept matches no finding; remove it", line))
		}
	case r.NotTriggered > 0:
		r.Unmatched = []string{fmt.Sprintf("the plan %q never triggered, so it shows nothing; search without Replay", s.cfg.Replay)}
	}
	for _, g := range s.groups() {
		list := &r.Findings
		if g.accepted {
			list = &r.Accepted
		} else if g.lead[0].Grade.isNote() {
			list = &r.Notes
		}
		*list = append(*list, F(s.tell(g.lead, g.cases[1:], g.accepted)))
	}
	return r
}

// group is the differences that the same cases show.
type group struct {
	// lead has them as the first of the cases has shown them.
	lead     []*sighting
	cases    []string
	accepted bool
}

// groups returns what still holds of the sightings, the gravest first. It needs the lock.
func (s *search) groups() (groups []*group) {
	type finding struct {
		identity
		accepted bool
	}
	var order []finding
	sightings := map[finding][]*sighting{}
	for _, seen := range s.sightings {
		if f := (finding{seen.identity(), s.isAccepted(seen)}); seen.holds() {
			if sightings[f] == nil {
				order = append(order, f)
			}
			sightings[f] = append(sightings[f], seen)
		}
	}
	for _, f := range order {
		all := sightings[f]
		slices.SortStableFunc(all, func(a, b *sighting) int { return a.entry.order - b.entry.order })
		var cases []string
		for _, seen := range all {
			cases = append(cases, seen.entry.Name)
		}
		cases = slices.Compact(cases)
		i := slices.IndexFunc(groups, func(g *group) bool {
			return slices.Equal(g.cases, cases) && g.accepted == f.accepted && g.lead[0].Grade.isNote() == f.note
		})
		if i < 0 {
			i, groups = len(groups), append(groups, &group{cases: cases, accepted: f.accepted})
		}
		groups[i].lead = append(groups[i].lead, all[0])
	}
	for _, g := range groups {
		slices.SortStableFunc(g.lead, byGrade)
	}
	slices.SortStableFunc(groups, func(a, b *group) int {
		return cmp.Or(byGrade(a.lead[0], b.lead[0]), a.lead[0].entry.order-b.lead[0].entry.order)
	})
	return groups
}

func byGrade(a, b *sighting) int {
	return slices.Index(grades, a.Grade) - slices.Index(grades, b.Grade)
}

// shownNothing returns an error for a search that would pass without having a right to.
func (r *Report[F]) shownNothing(replay bool) error {
	switch {
	case replay && r.Trials > 0, len(r.Findings) > 0:
		return nil
	case r.Trials == 0 && r.NotTried > 0:
		return fmt.Errorf("the time was over before the first of %d trials had ended, so the search shows nothing", r.NotTried)
	case r.Trials > 0 && r.Trials == r.NotTriggered:
		return fmt.Errorf("none of %d trials could be carried out as planned, so the search shows nothing; do the steps lead to the same writes in every run?", r.Trials)
	case len(r.Unmatched) > 0:
		return errors.New(strings.Join(r.Unmatched, "; "))
	}
	return nil
}
