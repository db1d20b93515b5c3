package propose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

const (
	// A sample gets at most defaultLimit changes by default. Several share defaultBudget, and get at least leastLimit each.
	defaultLimit, defaultBudget, leastLimit = 80, 160, 12
	// samplesPerKind is how many of the samples that were found, and not given, are audited for one kind.
	samplesPerKind = 2
)

// Audit proposes all that is done to some samples: first the changes, damage and deletions, and then the races.
type Audit struct {
	Sources []Source
	// Limit is the most changes of each sample, and twice its races. It is 0 for the default, and negative for all.
	Limit int
	// Upgrade adds the upgrade from the previous release.
	Upgrade bool
	// Schema returns that of a custom resource, and otherwise nil.
	Schema func(plan.Object) *apiextensionsv1.JSONSchemaProps
	// Uncalled reports which webhooks the operator, which is running, has for an object's kind and the cluster does not call.
	Uncalled func(plan.Object) (mutating, validating bool)
	// Examples are further objects, from which values are taken.
	Examples []plan.Object
	Coverage

	subjects []*subject
	// proposed has what is tried once for a kind, and not for each of its samples.
	proposed sets.Set[string]
}

// Source is a sample as it was read.
type Source struct {
	plan.Sample
	// Others has one sample of each further kind, which it may need without saying so.
	Others []plan.Object
	// Optional is set for one that the user has not asked for. If it cannot be judged, it is passed over.
	Optional bool
}

// subject is a sample that can be judged.
type subject struct {
	*plan.Sample
	// plain is the run that has created it, and cases are its own without the races.
	plain evidence.Exhibit
	cases []plan.Case
}

// isFirst reports whether nothing of that description has been proposed yet, and remembers it.
func (a *Audit) isFirst(description ...any) bool {
	key := fmt.Sprintln(description...)
	defer a.proposed.Insert(key)
	return !a.proposed.Has(key)
}

func (a *Audit) limit(b Bench) int {
	switch {
	case b.Replay != "":
		return 0
	case a.Limit < 0:
		return math.MaxInt32
	}
	return cmp.Or(a.Limit, max(leastLimit, min(defaultLimit, defaultBudget/len(a.subjects))))
}

// Next implements [Proposer].
func (a *Audit) Next(ctx context.Context, b Bench) (cases []plan.Case, more bool, err error) {
	if a.proposed != nil {
		cases, err = a.races(ctx, b)
		return cases, false, err
	}
	a.proposed = sets.New[string]()
	if err := a.surveyAll(ctx, b); err != nil {
		return nil, false, err
	}
	for _, s := range a.subjects {
		s.cases = []plan.Case{s.Case("the sample", "create", s.Creating())}
		if s.plain.Run.IsSound() {
			specs, err := a.specCases(ctx, b, s)
			if err != nil {
				return nil, false, fmt.Errorf("%s: %w", s.Object, err)
			}
			s.cases = slices.Concat(s.cases, specs, a.repairCases(s), a.deletionCases(s), a.neighbourCases(s), a.podCases(s), a.otherCases(s))
		}
		cases = append(cases, s.cases...)
	}
	return InTurns(cases), true, nil
}

// races returns those of the first sample of each kind, and those that are named.
func (a *Audit) races(ctx context.Context, b Bench) (all []plan.Case, err error) {
	for _, s := range a.subjects {
		q := b.Archive.Inquire(ctx, b.Lab, s.cases[0])
		if !s.plain.Run.IsSound() {
			continue
		}
		var cases []plan.Case
		isFirst, seen := b.Replay == "" && a.isFirst(s.Object.Kind(), "races"), sets.New[plan.Race]()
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
		for i, c := range InTurns(cases) {
			if c.Kind = s.Name; i < max(1, a.limit(b)/2) || slices.Contains(b.Named, c.Name) {
				all = append(all, c)
			} else {
				a.leaveOut(c.Name, "")
			}
		}
	}
	return InTurns(all), nil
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
