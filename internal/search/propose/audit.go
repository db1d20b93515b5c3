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
	"github.com/steadyenv/steadyenv/internal/search/report"
)

const (
	// By default a sample gets at most mostChanges changes and mostRaces races. The cases of a binary without the agent are slow, so it gets blindChanges.
	mostChanges, mostRaces, blindChanges = 240, 40, 80
	// By default all samples share the cost of caseBudget cases and raceBudget races, each of which takes two cores about a second.
	caseBudget, raceBudget = 300, 60
	// surveyCost is how many cases the survey of a sample takes as long as.
	surveyCost = 5
	// firstCases is how many of a sample's cases come before the next sample is surveyed, less one for each of its pods.
	firstCases = 8
	// samplesPerKind is how many of the samples that were found, and not given, are audited for one kind.
	samplesPerKind = 2
)

// Audit proposes all that is done to some samples: a few cases of each as soon as it has been surveyed, then the other changes,
// damage and deletions, and then the races.
type Audit struct {
	Sources []Source
	// Limit is the most changes of each sample, and twice its races. It is 0 for the default, and negative for all.
	Limit int
	// Screens lets many changes be tried in one run. How many cases there are is then not known beforehand.
	Screens bool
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
	// surveyed counts the sources that have been dealt with, and passedOver says why some have become no subject.
	surveyed   int
	passedOver []string
	// spent is what the surveys and the first cases have taken of the budget, and unaffordable counts the samples that it has left out.
	spent        float64
	unaffordable int
	// proposed has what is tried once for a kind, and not for each of its samples.
	proposed sets.Set[string]
}

// Source is a sample as it was read.
type Source struct {
	plan.Sample
	// Others has one sample of each further kind, which it may need without saying so.
	Others []plan.Object
	// Home is the namespace for the inputs of a sample that has none.
	Home string
	// madeUp counts those of its needs that no file has.
	madeUp int
}

// subject is a sample that can be judged.
type subject struct {
	*plan.Sample
	// plain is the run that has created it, and cases are its own without the races.
	plain evidence.Exhibit
	cases []plan.Case
	// later has those of its cases that wait for the last survey.
	later []plan.Case
}

// isFirst reports whether nothing of that description has been proposed yet, and remembers it.
func (a *Audit) isFirst(description ...any) bool {
	key := fmt.Sprintln(description...)
	defer a.proposed.Insert(key)
	return !a.proposed.Has(key)
}

// limit returns the most changes of a sample.
func (a *Audit) limit(b Bench, s *subject) int {
	switch {
	case b.Replay != "":
		return 0
	case a.Limit < 0:
		return math.MaxInt32
	case s.plain.Run.Blind:
		return cmp.Or(a.Limit, blindChanges)
	case a.Screens:
		return sweptChanges
	}
	return cmp.Or(a.Limit, mostChanges)
}

// Next implements [Proposer].
func (a *Audit) Next(ctx context.Context, b Bench) (batch Batch, err error) {
	if a.proposed == nil {
		a.proposed = sets.New[string]()
	} else if a.surveyed == len(a.Sources) {
		batch.Cases, err = a.races(ctx, b)
		return batch, err
	}
	isAhead := func(is func(Source) bool) bool { return slices.ContainsFunc(a.Sources[a.surveyed:], is) }
	// The named cases must all be in the first batch, since they come first.
	for a.surveyed < len(a.Sources) && (len(batch.Cases) == 0 || isAhead(b.names)) {
		s, err := a.surveyNext(ctx, b)
		if s != nil {
			err = a.makeCases(ctx, b, s)
			a.spent += surveyCost * s.cost(plan.Case{})
			for _, c := range s.takeFirst(b.Named) {
				batch.Cases, a.spent = append(batch.Cases, c), a.spent+s.cost(c)
			}
		}
		if err != nil {
			return Batch{}, err
		}
	}
	if a.surveyed == len(a.Sources) {
		batch.Cases = append(batch.Cases, a.share(b, caseBudget-a.spent)...)
	}
	batch.More, batch.Needed = true, isAhead(func(s Source) bool { return !s.Found })
	return batch, nil
}

// names reports whether one of the named cases is a source's.
func (b Bench) names(source Source) bool {
	return slices.ContainsFunc(b.Named, func(name string) bool { return strings.HasPrefix(name, source.Name+": ") })
}

func (a *Audit) makeCases(ctx context.Context, b Bench, s *subject) error {
	s.cases = []plan.Case{s.Case("the sample", "create", s.Creating())}
	if s.plain.Run.IsSound() {
		specs, err := a.specCases(ctx, b, s)
		if err != nil {
			return fmt.Errorf("%s: %w", s.Object, err)
		}
		s.cases = slices.Concat(s.cases, specs, a.repairCases(s), a.deletionCases(s), a.neighbourCases(s), a.podCases(s), a.readCases(s), a.otherCases(s))
	}
	if s.later = s.cases; a.Screens && b.Replay == "" && !s.plain.Run.Blind {
		s.later = s.inSweeps(b.Named)
	}
	s.later = InTurns(s.later)
	return nil
}

// takeFirst returns the cases that do not wait for the other samples.
func (s *subject) takeFirst(named []string) (first []plan.Case) {
	most := max(2, firstCases-s.plain.Run.End().CountCreated("pods"))
	if len(s.plain.Children(s.CreateStep())) == 0 {
		most = 2
	}
	s.later = slices.DeleteFunc(s.later, func(c plan.Case) bool {
		isFirst := len(first) < most || slices.Contains(named, c.Name)
		if isFirst {
			first = append(first, c)
		}
		return isFirst
	})
	return first
}

// share returns the cases that the samples have left, in turns, and without a Limit no more than a budget pays for.
func (a *Audit) share(b Bench, budget float64) (all []plan.Case) {
	turns, costs := map[string]float64{}, map[string]float64{}
	for _, s := range a.subjects {
		worth, spent := s.worth(), 0.0
		for _, c := range s.later {
			turns[c.Name], costs[c.Name] = spent/worth, s.cost(c)
			spent += costs[c.Name]
		}
		all, s.later = append(all, s.later...), nil
	}
	slices.SortStableFunc(all, func(x, y plan.Case) int { return cmp.Compare(turns[x.Name], turns[y.Name]) })
	return slices.DeleteFunc(all, func(c plan.Case) bool {
		budget -= costs[c.Name]
		isLeftOut := budget < 0 && a.Limit == 0 && !slices.Contains(b.Named, c.Name)
		if isLeftOut {
			a.leaveOutCase(c)
		}
		return isLeftOut
	})
}

// cost estimates a case's time from what the sample's creation has made, which is the same on every machine.
// Its unit is a case of a sample with one pod and a few children.
func (s *subject) cost(c plan.Case) float64 {
	r, created := s.plain.Run, s.CreateStep()
	objects := len(s.plain.Children(created)) + 3*r.End().CountCreated("pods") + len(r.Steps[r.Last()].Watched)/2
	return max(1, float64(objects)/10) * max(1, float64(len(c.Parts))/3)
}

// worth decides a sample's share of the budget. More of the operator's code runs for
// each kind of child, and an operator that waits for what it cannot reach follows few changes.
func (s *subject) worth() float64 {
	kinds := sets.New("")
	for _, child := range s.plain.Children(s.CreateStep()) {
		kinds.Insert(child.Resource)
	}
	worth := float64(len(kinds))
	if s.plain.Unready() != "" {
		worth /= 2
	}
	return worth
}

// Cover implements [Proposer].
func (a *Audit) Cover(r *report.Report) {
	for _, s := range a.subjects {
		for _, c := range s.later {
			a.leaveOutCase(c)
		}
	}
	for _, text := range a.passedOver {
		if len(a.subjects) == 0 && a.surveyed == len(a.Sources) {
			r.Unjudged = append(r.Unjudged, text)
		} else {
			a.Say("%s.", text)
		}
	}
	if len(a.subjects) > 0 && !slices.ContainsFunc(a.subjects, func(s *subject) bool { return s.unexplainedFailure() == "" }) {
		r.Unjudged = append(r.Unjudged, fmt.Sprintf("the reconciles of each sample that was found keep failing, perhaps for want of a real cluster; "+
			"name one in samples to have that judged. The first fails with: %.300s", a.subjects[0].unexplainedFailure()))
	}
	if left := len(a.Sources) - a.surveyed; left > 0 && len(a.subjects) > 0 {
		a.Say("The audit has ended before it came to %d further samples.", left)
	}
	if a.unaffordable > 0 {
		a.Say("An audit with no limit (--max-per-check -1) would try up to %d further samples.", a.unaffordable)
	}
	a.cover(r)
}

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
