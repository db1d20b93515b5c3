package propose

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// races returns those of the first sample of each kind, and those that are named.
func (a *Audit) races(ctx context.Context, b Bench) ([]plan.Case, error) {
	for i, s := range a.subjects {
		if !s.plain.Run.IsSound() {
			continue
		}
		q := b.Archive.Inquire(ctx, b.Lab, s.cases[0])
		var cases []plan.Case
		isFirst, seen := b.Replay == "" && a.isWorthRacing(i), sets.New[plan.Race]()
		for _, part := range s.racedParts(q, b.Named, isFirst) {
			prefix := s.Name + ": " + part.name + ": "
			surveys, err := surveyRaces(q, part.plan)
			if errors.Is(err, errUnsound) {
				a.Say("Some races of %s were not tried: %.200s.", s.Name, strings.Join(strings.Fields(err.Error()), " "))
				continue
			} else if err != nil {
				return nil, err
			}
			var ofPart []plan.Case
			add := func(race plan.Race) {
				ofPart = append(ofPart, plan.Case{Name: prefix + race.String(), Kind: string(race.Disturbance), Plan: part.plan.Under(race), Sample: s.Sample})
			}
			for _, race := range racesOf(surveys, part.from, plan.OlderState) {
				// The creation and the deletion both begin with the same steps.
				if part.isProposed && (part.from > 0 || !seen.Has(race)) {
					seen.Insert(race)
					add(race)
				}
			}
			ofPart = InTurns(ofPart)
			for _, name := range b.Named {
				if race, err := plan.ParseRace(strings.TrimPrefix(name, prefix), len(part.plan.Steps)); err == nil {
					add(race)
				}
			}
			for _, c := range ofPart {
				c.Kind = part.kind
				cases = append(cases, c)
			}
		}
		most := max(1, a.limit(b, s)/2)
		if a.Limit == 0 {
			most = mostRaces
		}
		for _, c := range InTurns(cases) {
			if len(s.later) < most || slices.Contains(b.Named, c.Name) {
				s.later = append(s.later, c)
			} else {
				a.leaveOutCase(c)
			}
		}
	}
	return a.share(b, raceBudget), nil
}

// isWorthRacing reports whether a subject is the first of its kind. By default, only the kinds with the most children are raced.
func (a *Audit) isWorthRacing(i int) bool {
	const mostKinds = 4 // the races of each kind take about twenty undisturbed runs
	s, richer := a.subjects[i], sets.New[string]()
	for j, other := range a.subjects {
		more := len(other.plain.Children(other.CreateStep())) - len(s.plain.Children(s.CreateStep()))
		if cmp.Or(more, i-j) > 0 && other.Object.Kind() != s.Object.Kind() {
			richer.Insert(other.Object.Kind())
		}
	}
	return (a.Limit != 0 || len(richer) < mostKinds) && a.isFirst(s.Object.Kind(), "races")
}

// racedPart is a plan whose steps are disturbed from one on. The parts of one kind share their turns.
type racedPart struct {
	name, kind string
	plan       plan.Plan
	from       int
	isProposed bool
}

// racedParts returns those that are proposed, and those of any other case that a name asks for.
func (s *subject) racedParts(q *confirm.Inquiry, named []string, propose bool) (parts []racedPart) {
	// maxRepairs bounds the children whose repair is raced, since each takes three undisturbed runs.
	const maxRepairs = 3
	add := func(part racedPart, p func() plan.Plan) {
		isNamed := slices.ContainsFunc(named, func(name string) bool { return strings.HasPrefix(name, s.Name+": "+part.name+": ") })
		if part.isProposed = part.isProposed && propose; part.isProposed || isNamed {
			part.plan = p()
			parts = append(parts, part)
		}
	}
	add(racedPart{name: "race", kind: "change", isProposed: true}, func() plan.Plan {
		// With a sample that is not ready, how much of a change is carried out would depend on when it comes.
		if _, working, found := q.WorkingEdit(); found && q.Unready() == "" {
			return working.Plan
		}
		return s.Creating()
	})
	add(racedPart{name: "race on deletion", kind: "deletion", isProposed: true}, func() plan.Plan { return s.Creating().Then(s.Deleting()) })
	repairs := 0
	for _, c := range s.cases {
		name, p := strings.TrimPrefix(c.Name, s.Name+": "), c.Plan
		part := racedPart{name: "race on " + name, kind: c.Kind, from: s.CreateStep() + 1, isProposed: name == createAgain}
		if harm := p.Step(part.from); harm.Target != "" {
			p = p.UpTo(part.from) // a restart would make up for the race
			if harm.Action == plan.Delete {
				repairs++
				part.isProposed = repairs <= maxRepairs
			}
		}
		add(part, func() plan.Plan { return p })
	}
	return parts
}
