package confirm

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/base/locked"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// Player plays plans on a cluster that can be given nodes.
type Player interface {
	Play(context.Context, plan.Plan, played.Care) (*played.Run, error)
	Hider() secrets.Hider
	HasNodes() bool
	AddNodes(context.Context) error
}

// Archive keeps what the cases of a search share: the runs that they are compared with, and the
// habits that the operator has shown in those. No verdict depends on which cases ran earlier.
// It is safe for concurrent use.
type Archive struct {
	// Masks, ExpectedErrors and Replayed go into all evidence.
	Masks          []compare.Mask
	ExpectedErrors []string
	Replayed       bool

	// loops has the resource and field of each loop of writes that a patient run has shown. They only shorten later runs.
	loops locked.List[string]

	mu      sync.Mutex
	entries map[entryKey]*entry
}

type entryKey struct {
	sample *plan.Sample
	plan   string
}

// entry is what is known of one shared plan.
type entry struct {
	runs   map[runKey]*played.Run
	habits played.Habits
	// firstRun is held by the lab that plays the first run. Most shared plans need no second, so the other labs wait for that one.
	firstRun sync.Mutex
}

// runKey tells one run of a shared plan from the others.
type runKey struct {
	n int
	// onNodes is there since only runs on the same kind of cluster are compared.
	onNodes bool
	// player is set for the one run that each plays itself. A value that differs between clusters, such as a token's, then shows as chance.
	player Player
}

// with calls a function with the entry of a plan, under the lock.
func (a *Archive) with(s *plan.Sample, p plan.Plan, use func(*entry)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	key := entryKey{s, p.String()}
	if a.entries == nil {
		a.entries = map[entryKey]*entry{}
	}
	a.entries[key] = cmp.Or(a.entries[key], &entry{runs: map[runKey]*played.Run{}})
	use(a.entries[key])
}

// Inquiry is evidence that plays the runs which it is asked for.
type Inquiry struct {
	*evidence.Evidence
	// Err is why a run could not be played. After that no other is, and answers mean nothing.
	Err error

	ctx     context.Context
	archive *Archive
	player  Player
	// care is for the case's own runs.
	care played.Care
}

// Inquire returns the evidence of a case, which has no runs yet. It gives the player nodes if the case needs them.
func (a *Archive) Inquire(ctx context.Context, player Player, c plan.Case) *Inquiry {
	q := &Inquiry{ctx: ctx, archive: a, player: player}
	if c.Sample != nil && c.Sample.NeedsNodes {
		q.Err = player.AddNodes(ctx)
	}
	q.reset(c, nil)
	return q
}

func (q *Inquiry) reset(c plan.Case, runs map[string][]*played.Run) {
	a := q.archive
	q.Evidence = &evidence.Evidence{Case: c, Masks: a.Masks, ExpectedErrors: a.ExpectedErrors, Replayed: a.Replayed, Runs: runs, Play: q.play, Hider: q.player.Hider()}
}

// habitsFor returns those that the surveys of the sample, and of the plan without its race, have shown.
func (q *Inquiry) habitsFor(p plan.Plan) (habits played.Habits) {
	add := func(e *entry) { habits = habits.With(e.habits) }
	if s := q.Case.Sample; s != nil {
		q.archive.with(s, s.Creating(), add)
	}
	if !p.Tolerant {
		q.archive.with(q.Case.Sample, p.Under(plan.Race{}), add)
	}
	return habits
}

func (q *Inquiry) play(p plan.Plan, n int) (r *played.Run) {
	care := played.Care{Habits: q.habitsFor(p), Surveys: q.care.Surveys, Names: func(s *facts.State) compare.Names { return q.Known().Names(s) }}
	if !p.Shared {
		care.Habits, care.Suspects = care.With(q.care.Habits), q.care.Suspects
	}
	key := runKey{n: n, onNodes: q.player.HasNodes()}
	if n == evidence.UsualRuns {
		key.player = q.player
	}
	if p.Shared && n == 0 {
		var firstRun *sync.Mutex
		q.archive.with(q.Case.Sample, p, func(e *entry) { firstRun = &e.firstRun })
		firstRun.Lock()
		defer firstRun.Unlock()
	}
	if p.Shared {
		q.archive.with(q.Case.Sample, p, func(e *entry) { r = e.runs[key] })
	}
	if r != nil || q.Err != nil {
		return r
	}
	if r, q.Err = q.playSparingLoops(p, care); q.Err == nil && p.Shared {
		q.archive.with(q.Case.Sample, p, func(e *entry) {
			if care.Surveys {
				e.habits = e.habits.With(r.Habits)
			}
			r = cmp.Or(e.runs[key], r) // another lab may have been quicker
			e.runs[key] = r
		})
	}
	return r
}

// playSparingLoops plays a plan. A loop of writes can take a step's whole time, so a run is hasty in a screen, which
// decides nothing, and once a loop is known. It is played again with patience if haste may have ended it wrongly.
func (q *Inquiry) playSparingLoops(p plan.Plan, care played.Care) (*played.Run, error) {
	isScreen, known := len(q.Case.Parts) > 0, q.archive.loops.All()
	care.Screens = isScreen && !p.Shared && len(q.Case.Edits) == 0
	care.Hasty = !p.Shared && (isScreen || len(known) > 0)
	r, err := q.player.Play(q.ctx, p, care)
	if err != nil || isScreen {
		return r, err
	}
	for _, f := range r.Failures {
		switch place := f.Object.Resource + " " + f.Detail; {
		case slices.Contains(known, place):
		case care.Hasty && (f.Kind == played.Looping || f.Kind == played.Unsettled):
			care.Hasty = false
			return q.player.Play(q.ctx, p, care)
		case f.Kind == played.Looping:
			q.archive.loops.Add(place)
		}
	}
	return r, nil
}

// Survey plays a shared plan so often, or until it is not sound, and learns the operator's habits from that. It returns the last run.
func (q *Inquiry) Survey(p plan.Plan, runs int) (x evidence.Exhibit) {
	defer func() { q.care.Surveys = false }()
	for n := 0; n < runs && (n == 0 || x.Run.IsSound()); n++ {
		// One run shows all habits of an operator that can be seen into. Another may be slow only sometimes.
		q.care.Surveys = n == 0 || x.Run.Blind
		x = q.Nth(p, n)
	}
	return x
}
