package search

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/play"
	"github.com/steadyenv/steadyenv/internal/search/propose"
)

const (
	progressEvery = 10 * time.Second
	// casesAhead is how many cases a lab tries in about the time that the next batch takes to make.
	casesAhead          = 4
	casesBetweenScreens = 16
)

// entry is a case, with what has become of it.
type entry struct {
	plan.Case
	// order is the case's place among the proposed ones, and then among those that each screen has led to.
	order []int
	// These are guarded by the search's mutex.
	tried, skipped bool
	took           time.Duration
}

// proposeMore asks the proposer for its next batch, and keeps this shard's cases.
func (s *search) proposeMore(ctx context.Context, lab *play.Lab) error {
	ctx, cancel := poll.AlsoUntil(ctx, s.limited)
	defer cancel()
	bench := propose.Bench{Lab: lab, Archive: &s.examiner.Archive, Replay: s.Replay, Named: []string{s.Replay}}
	if s.Replay == "" {
		bench.Named = nil
		for _, line := range s.examiner.Accepted {
			bench.Named = append(bench.Named, line.Case)
		}
	}
	batch, err := s.proposer.Next(ctx, bench)
	if err != nil {
		return err
	}
	// The cases of accepted findings come first, so that no limit leaves them out.
	isNamed := func(c plan.Case) bool { return slices.Contains(bench.Named, c.Name) }
	cases := slices.Concat(slices.DeleteFunc(slices.Clone(batch.Cases), func(c plan.Case) bool { return !isNamed(c) }), batch.Cases)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range cases {
		everyShard := slices.ContainsFunc(s.examiner.Accepted, func(l confirm.Line) bool { return l.NeedsCase() && l.Case == c.Name })
		if !s.listed.Has(c.Name) && (c.Name == s.Replay || s.Replay == "" && (s.Shard.has(c.Name) || everyShard)) {
			s.list(c)
		}
	}
	s.ahead = slices.DeleteFunc(batch.Ahead, func(c plan.Case) bool { return s.listed.Has(c.Name) || !s.Shard.has(c.Name) })
	s.proposedAll, s.needsBatch = !batch.More || s.Replay != "" && len(s.entries) > 0, batch.Needed
	if s.taken == 0 && len(s.entries) > 0 {
		logs.Info(s.limited, "searching", "cases", len(s.entries))
	}
	return nil
}

func (s *search) list(c plan.Case) {
	s.entries = append(s.entries, &entry{Case: c, order: []int{len(s.listed)}})
	s.listed.Insert(c.Name)
}

// take returns nil when the search is over.
func (s *search) take(ctx context.Context, lab *play.Lab, proposes bool) (*entry, error) {
	for ctx.Err() == nil && s.limited.Err() == nil && !s.hasFoundEnough() {
		e, next := s.nextEntry(ctx, proposes)
		switch {
		case e != nil || next == nowhere:
			return e, nil
		case next == fromProposer && proposes:
			if err := s.proposeMore(ctx, lab); err != nil {
				return nil, err
			}
		default:
			_ = poll.Pause(ctx, 20*time.Millisecond) // the loop ends with ctx
		}
	}
	return nil, context.Cause(ctx)
}

// hasFoundEnough reports whether a search that will not pass has had its time.
func (s *search) hasFoundEnough() bool {
	if s.EnoughAfter > 0 && poll.Since(s.began) > s.EnoughAfter {
		for range s.announced.Range {
			return true
		}
	}
	return false
}

// source is where further cases may come from.
type source int

const (
	nowhere source = iota
	fromScreens
	fromProposer
)

// nextEntry hands out a case, or else says where further ones may come from. The lab that proposes
// does so before the cases run out, so that the others have work meanwhile.
func (s *search) nextEntry(ctx context.Context, proposes bool) (_ *entry, next source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	limit, reserve := cmp.Or(s.MaxTrials, math.MaxInt), 0
	if !s.proposedAll && (len(s.entries) < limit || s.needsBatch) {
		next = fromProposer
	} else if s.screening > 0 {
		next = fromScreens
	}
	if proposes && next == fromProposer && s.Pool != nil && s.taken > 0 {
		reserve = casesAhead * s.Pool.Size()
	}
	if !proposes && s.taken == len(s.entries) && len(s.ahead) > 0 {
		s.list(s.ahead[0])
		s.ahead = s.ahead[1:]
	}
	// What screens lead to may never run out, so it does not keep the proposer waiting.
	waiting := slices.DeleteFunc(slices.Clone(s.entries[s.taken:min(len(s.entries), limit)]), func(e *entry) bool { return reserve > 0 && len(e.order) > 1 })
	if len(waiting) <= reserve {
		return nil, next
	}
	s.tellProgress(ctx)
	s.takeTurns()
	e := s.entries[s.taken]
	if s.taken++; len(e.Parts) > 0 {
		s.screening++
	}
	return e, next
}

// line is what the cases have in common that wait for each other: their sample's kind, and whether they vary its spec.
type line struct {
	kind   string
	varies bool
}

func (e *entry) line() line { return line{e.Sample.Object.Kind(), e.Varies()} }

// takeTurns moves one of the most promising cases to the front: the next of the line that has had least of its share, since screens may lead to ever more cases.
// Without screens the proposer's order holds, which is the same on every machine.
func (s *search) takeTurns() {
	if !slices.ContainsFunc(s.entries, func(e *entry) bool { return len(e.Parts) > 0 }) {
		return
	}
	had := map[line]float64{}
	for _, e := range s.entries[:s.taken] {
		had[e.line()] += e.Cost() / e.Sample.Worth
	}
	waiting := s.entries[s.taken:]
	next := slices.MinFunc(waiting, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(b.Promise, a.Promise), cmp.Compare(had[a.line()], had[b.line()]))
	})
	copy(waiting[1:], waiting[:slices.Index(waiting, next)])
	waiting[0] = next
}

// followScreen makes the cases that a screen has led to the next ones, in this shard whatever their names.
// Further screens wait for a few other cases, since each may lead to more, and one sample could so take all the time.
func (s *search) followScreen(screen *entry, cases []plan.Case) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.screening--
	for i, c := range slices.Backward(cases) {
		if !s.listed.Has(c.Name) {
			s.listed.Insert(c.Name)
			place := s.taken
			if len(c.Parts) > 0 {
				place = min(place+casesBetweenScreens, len(s.entries))
			}
			s.entries = slices.Insert(s.entries, place, &entry{Case: c, order: append(slices.Clone(screen.order), i)})
		}
	}
}

func (s *search) tellProgress(ctx context.Context) {
	if s.taken == 0 {
		s.firstCase, s.shown = time.Now(), time.Now()
	}
	if time.Since(s.shown) < progressEvery {
		return
	}
	total, after := min(len(s.entries), cmp.Or(s.MaxTrials, math.MaxInt)), ""
	if !s.proposedAll && total == len(s.entries) {
		after = ", and more to come"
	}
	left := time.Since(s.firstCase) / time.Duration(s.taken) * time.Duration(total-s.taken)
	logs.Info(ctx, fmt.Sprintf("searching: %d of %d tried, about %s left%s", s.taken, total, left.Round(time.Second), after))
	s.shown = time.Now()
}
