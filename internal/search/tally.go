package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/report"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// tally is what the cases have shown. The search's mutex guards it.
type tally struct {
	findings map[confirm.Identity]*finding
	// causes has those of the confirmed findings.
	causes      sets.Set[string]
	unconfirmed []string
	// unconfirmedIDs has their identities, and cutShort counts those whose replays did not end.
	unconfirmedIDs sets.Set[string]
	cutShort       int
	byChance       sets.Set[string]
}

func newTally() tally {
	return tally{findings: map[confirm.Identity]*finding{}, causes: sets.New[string](), unconfirmedIDs: sets.New[string](), byChance: sets.New[string]()}
}

// finding is one identity, as the first of its cases has shown it.
type finding struct {
	*confirm.Sighting
	// order is that of the case, and place that of the sighting in it.
	order []int
	place int
	cases []*entry
	// lines has those of Accept that are about it.
	lines sets.Set[string]
}

func (s *search) isKnown(seen *confirm.Sighting) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.findings[seen.Identity()] != nil || seen.Excuse == nil && seen.Cause != "" && s.causes.Has(causeOf(seen))
}

func (s *search) hasFinding(seen *confirm.Sighting) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.findings[seen.Identity()] != nil
}

// add takes over an outcome, and returns its findings whose cause is new.
func (s *search) add(e *entry, outcome confirm.Outcome) (news []*confirm.Sighting) {
	for place, seen := range outcome.Sightings {
		f := s.findings[seen.Identity()]
		if f == nil && seen.Excuse == nil && !s.causes.Has(causeOf(seen)) {
			news = append(news, seen)
		}
		if f == nil {
			f = &finding{order: []int{math.MaxInt}, lines: sets.New[string]()}
			s.findings[seen.Identity()] = f
		}
		if slices.Compare(e.order, f.order) < 0 {
			f.Sighting, f.order, f.place = seen, e.order, place
		}
		f.cases = append(f.cases, e)
		s.causes.Insert(causeOf(seen))
		for _, line := range s.examiner.Accepted {
			if line.Names(seen) {
				f.lines.Insert(line.Text)
			}
		}
	}
	for _, seen := range outcome.Unconfirmed {
		text, _, _ := strings.Cut(outcome.Hider.Hide(seen.Text), "\n")
		s.unconfirmed = append(s.unconfirmed, fmt.Sprintf("%s: %s (again in %d of %d replays)", e.Name, text, seen.Hits, seen.Replays))
		s.unconfirmedIDs.Insert(seen.ID)
		if !seen.IsHopeless() && seen.Excuse == nil {
			s.cutShort++
		}
	}
	s.byChance.Insert(outcome.Known().ByChance()...)
	return news
}

// report returns the search's, without its verdict. failure is what has ended it early, or nil.
func (s *search) report(ctx context.Context, failure error) *report.Report {
	r := &report.Report{
		Began: s.began, Unconfirmed: s.unconfirmed, ByChance: sets.List(s.byChance),
		Tried: map[string]time.Duration{}, Excused: map[string]int{}, Rewritten: map[string][]string{},
	}
	if s.Shard.Count > 0 && s.Replay == "" {
		r.Shard = fmt.Sprintf("%d/%d", s.Shard.Index+1, s.Shard.Count)
	}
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
	isWhole := r.NotTried == 0 && s.proposedAll
	reachedLimit := s.MaxTrials > 0 && r.Trials >= s.MaxTrials
	if reachedLimit && !s.proposedAll {
		r.Coverage = append(r.Coverage, "The limit of cases was reached before any race was made.")
	}
	s.tellFindings(ctx, r)
	s.proposer.Cover(r)
	switch {
	case errors.Is(failure, context.Canceled):
		r.Unjudged = append(r.Unjudged, fmt.Sprintf("it was interrupted after %d cases", r.Trials))
	case failure != nil:
		r.Unjudged = append(r.Unjudged, failure.Error())
	case (isWhole || reachedLimit) && s.cutShort > 0:
		r.Unjudged = append(r.Unjudged, "the replays of something that looks wrong did not end; give it more time, or replay its case, which the report lists as not confirmed")
	case !isWhole && !reachedLimit:
		r.Unjudged = append(r.Unjudged, fmt.Sprintf("the time was over after %d cases; give it more, or set MaxTrials (--max-trials), which chooses the same cases on every machine", r.Trials))
	case s.Replay != "" && r.Trials == 0 && len(r.Unjudged) == 0:
		r.Unjudged = append(r.Unjudged, fmt.Sprintf("there is no case %q to replay; copy its name from a finding", s.Replay))
	case s.Replay != "":
	case len(s.entries) == 0 && s.Shard.Count == 0 && len(r.Unjudged) == 0:
		r.Unjudged = append(r.Unjudged, "there is no case to try, so a search would show nothing")
	case r.Trials > 0 && r.Trials == r.NotTriggered:
		r.Unjudged = append(r.Unjudged, fmt.Sprintf("none of %d cases could be carried out as planned; do the steps lead to the same writes in every run?", r.Trials))
	}
	s.matchAccepted(r, isWhole && failure == nil)
	_ = r.Conclude() // Run returns its error
	return r
}

// tellFindings groups the findings by their causes, the gravest first.
func (s *search) tellFindings(ctx context.Context, r *report.Report) {
	all := slices.SortedFunc(maps.Values(s.findings), func(a, b *finding) int { return cmp.Or(slices.Compare(a.order, b.order), a.place-b.place) })
	gravity := func(f *finding) int { return slices.Index(rules.All, f.Rule) }
	groups := byCause(all)
	slices.SortStableFunc(groups, func(a, b []*finding) int { return gravity(a[0]) - gravity(b[0]) })
	for _, group := range groups {
		var sightings []*confirm.Sighting
		var cases []*entry
		for _, f := range group {
			sightings, cases = append(sightings, f.Sighting), append(cases, f.cases...)
		}
		slices.SortFunc(cases, func(a, b *entry) int { return slices.Compare(a.order, b.order) })
		var alsoBy []string
		for _, e := range slices.Compact(cases) {
			if e.Name != group[0].Case.Name && group[0].CaseName() != plan.Undisturbed {
				alsoBy = append(alsoBy, e.Name)
			}
		}
		switch told, lead := report.Tell(sightings, alsoBy, s.Workload), group[0]; {
		case lead.Excuse != nil:
			r.Notes, r.Excused[lead.Excuse.Name] = append(r.Notes, told), len(group)
		case len(lead.lines) > 0:
			r.Accepted = append(r.Accepted, told)
		default:
			told.Timeline = report.SaveTimeline(ctx, len(r.Findings)+1, told, lead.Sighting)
			r.Findings = append(r.Findings, told)
		}
	}
}

// matchAccepted finds the lines of Accept that are about nothing any more, and what those of format 1 are to become.
// isWhole is set if all of this shard's cases have been tried.
func (s *search) matchAccepted(r *report.Report, isWhole bool) {
	if s.Replay != "" && r.NotTriggered > 0 && len(r.Notes) == 0 {
		r.Unmatched = []string{fmt.Sprintf("the case %q never triggered, so it shows nothing; search without Replay", s.Replay)}
	}
	for _, line := range s.examiner.Accepted {
		var lines []string
		matches := s.unconfirmedIDs.Has(line.ID)
		for _, f := range s.findings {
			if matches = matches || f.lines.Has(line.Text); f.lines.Has(line.Text) && f.Excuse == nil {
				lines = append(lines, f.ID+confirm.CaseSeparator+f.CaseName())
			}
		}
		_, wasTried := r.Tried[line.Case]
		isGone := isWhole && s.Replay == "" && len(r.Unjudged) == 0 && line.Case != plan.Undisturbed &&
			(line.Case == "" && s.Shard.Count == 0 && r.NotTried == 0 || line.Case != "" && s.Shard.has(line.Case))
		switch {
		case matches && line.IsFormat1() && (wasTried || isGone):
			r.Rewritten[line.Text] = slices.Sorted(slices.Values(lines))
		case !matches && s.Replay == "" && (wasTried || isGone):
			r.Unmatched = append(r.Unmatched, fmt.Sprintf("%q in Accept matches no finding; remove it", line.Text))
		}
	}
}
