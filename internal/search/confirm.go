package search

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

const (
	// A difference that has not come again in giveUpAfter replays is left unconfirmed, and none gets more than maxReplays.
	giveUpAfter, maxReplays = 5, 12
	// A finding needs so many replays that show it, and odds as low as these that
	// chance would have put it into those and into no run of the baseline. A note needs less.
	findingHits, findingOdds = 3, 1.0 / 200
	noteHits, noteOdds       = 2, 1.0 / 10
	// usualRuns is how many runs of a baseline give those odds to a difference that always comes. One that does not gets up to mostRuns.
	usualRuns, mostRuns = 9, 40
	// maxStarts bounds how often a case is examined anew because the search has learnt something.
	maxStarts = 4
)

// sighting is a difference that a case has shown.
type sighting struct {
	Difference
	entry   *entry
	outcome *Outcome
	// hits counts the replays that have shown it again.
	hits, replays int
	// confirmed is false for one that was taken on the word of another case.
	confirmed bool
	// timeline is the page of its outcome, once that has been saved.
	timeline string
}

// identity is equal for the sightings of one finding.
type identity struct {
	key  string
	note bool
}

func (d Difference) identity() identity { return identity{d.Key, d.Grade.isNote()} }

// holds is false for a difference that has turned out to be chance.
func (d Difference) holds() bool { return d.stands == nil || d.stands() }

// examine tries a case, and follows up each difference that it shows.
func (s *search) examine(ctx context.Context, lab *Lab, e *entry) error {
	began := time.Now()
	limited, cancel := poll.AlsoUntil(ctx, s.limited)
	defer cancel()
	outcome, err := e.Try(limited, lab)
	// A known finding may come only sometimes.
	for n := 0; n < giveUpAfter && err == nil && s.lacksAccepted(e, outcome); n++ {
		outcome, err = e.Try(limited, lab)
	}
	if err != nil && s.limited.Err() != nil && ctx.Err() == nil {
		return nil
	} else if err != nil {
		return err
	}
	s.update(func() { e.tried, e.skipped = true, outcome.Skipped })
	defer func() { s.update(func() { e.took = time.Since(began) }) }()
	for start := 1; ; start++ {
		f := &followUp{search: s, lab: lab, entry: e, seen: map[identity]bool{}}
		outdated, err := f.run(ctx, outcome, start < maxStarts)
		if !outdated || err != nil {
			f.leaveOpen()
			return err
		}
		if outcome, err = e.Try(ctx, lab); err != nil {
			return err
		}
	}
}

// followUp is the replays of one case.
type followUp struct {
	*search
	lab   *Lab
	entry *entry
	seen  map[identity]bool
	// open has the differences that are neither chance nor findings yet.
	open []*sighting
}

// run reports whether the search has meanwhile learnt something by which the first outcome is outdated.
func (f *followUp) run(ctx context.Context, first Outcome, mayStartOver bool) (outdated bool, err error) {
	epoch := f.learnt.epoch.Load()
	f.take(&first)
	for replay := 0; f.decide() && replay < 2*maxReplays; replay++ {
		// The first replay shows that no short cut is to blame.
		f.lab.careful = replay == 0
		again, err := f.entry.Try(ctx, f.lab)
		f.lab.careful = false
		if err != nil {
			return false, err
		}
		f.learnt.learnNames(first.Run, again.Run)
		if mayStartOver && f.learnt.epoch.Load() != epoch {
			return true, nil
		}
		f.take(&again)
		if err := f.extendBaselines(ctx); err != nil {
			return false, err
		}
	}
	return false, nil
}

// take counts an outcome for or against the open differences, and opens those that are new.
func (f *followUp) take(outcome *Outcome) {
	differences := outcome.Differences
	if outcome.Skipped {
		differences = nil
	}
	for _, open := range f.open {
		open.replays++
		if slices.ContainsFunc(differences, func(d Difference) bool { return d.identity() == open.identity() }) {
			open.hits++
		}
	}
	for _, d := range differences {
		if !f.seen[d.identity()] {
			d.Text, d.Grade = cmp.Or(d.Text, d.Key), cmp.Or(d.Grade, Wrong)
			f.seen[d.identity()], f.open = true, append(f.open, &sighting{Difference: d, entry: f.entry, outcome: outcome})
		}
	}
}

// decide closes the differences about which enough is known, and reports whether any is left.
func (f *followUp) decide() bool {
	var news []*sighting
	f.open = slices.DeleteFunc(f.open, func(seen *sighting) bool {
		switch {
		case !seen.holds():
		case f.isKnown(seen):
			f.update(func() { f.sightings = append(f.sightings, seen) })
		case seen.isProven():
			seen.confirmed, news = true, append(news, seen)
		case seen.hits == 0 && seen.replays >= giveUpAfter, seen.replays >= maxReplays:
			f.giveUp(seen)
		default:
			return false
		}
		return true
	})
	f.confirm(news)
	return len(f.open) > 0
}

// isKnown reports whether an earlier case has confirmed the difference, or the baseline has it too.
func (s *search) isKnown(seen *sighting) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.sightings, func(other *sighting) bool {
		return other.confirmed && other.identity() == seen.identity() && other.entry.order < seen.entry.order && s.isAccepted(other) == s.isAccepted(seen)
	})
}

func (seen *sighting) isProven() bool {
	hits, odds := findingHits, findingOdds
	if seen.Grade.isNote() {
		hits, odds = noteHits, noteOdds
	}
	switch {
	case seen.Certain:
		return true
	case seen.baseline == nil, seen.Object.Resource == "": // a failure is wrong whatever the baseline does
		return seen.hits >= noteHits
	}
	return seen.hits >= hits && (seen.replays >= maxReplays || oddsByChance(seen.hits, seen.replays, len(seen.baseline.sound())) <= odds)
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

// extendBaselines plays the baselines of the open differences, which may show those to be chance.
func (f *followUp) extendBaselines(ctx context.Context) error {
	more := map[*Baseline]int{}
	for _, seen := range f.open {
		b := seen.baseline
		if b == nil {
			continue
		}
		switch runs := len(b.sound()); {
		case runs < usualRuns && !seen.Grade.isNote():
			more[b] = max(2, (usualRuns-runs)/findingHits)
		case runs < usualRuns, runs < mostRuns && (seen.replays == 1 || seen.hits < seen.replays):
			more[b] = max(more[b], 1)
		}
	}
	for b, runs := range more {
		for range runs {
			r, err := f.lab.extend(ctx, b)
			if err != nil {
				return err
			}
			f.blameBaseline(b, r)
		}
	}
	return nil
}

// blameBaseline makes findings of what has gone wrong in a baseline's own run.
func (s *search) blameBaseline(b *Baseline, r *Recording) {
	outcome := &Outcome{Story: fmt.Sprintf("Run %s once more, the steps went otherwise than %d times before", b.Name, len(b.sound())), Run: r, Beside: b.sound()[0]}
	e := &entry{Case: Case{Name: b.Name, Family: b.Name}, order: -1}
	var news []*sighting
	for _, d := range r.Failures {
		seen := &sighting{Difference: d, entry: e, outcome: outcome, confirmed: true}
		if !s.isKnown(&sighting{Difference: d, entry: &entry{Case: e.Case}}) {
			news = append(news, seen)
		}
	}
	s.confirm(news)
}

// confirm records differences of one case, and shows them at once.
func (s *search) confirm(news []*sighting) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sightings = append(s.sightings, news...)
	grave := slices.DeleteFunc(slices.Clone(news), func(seen *sighting) bool { return seen.Grade.isNote() || s.isAccepted(seen) })
	if len(grave) > 0 {
		s.announce(s.tell(grave, nil, false))
	}
}

func (f *followUp) giveUp(seen *sighting) {
	f.update(func() {
		f.unconfirmed = append(f.unconfirmed, fmt.Sprintf("%s: %s (again in %d of %d replays)", seen.entry.Name, firstLines(hidden(seen), 1), seen.hits, seen.replays))
	})
}

// leaveOpen shows the differences whose follow-up has been cut short.
func (f *followUp) leaveOpen() {
	for _, seen := range f.open {
		f.giveUp(seen)
	}
}
