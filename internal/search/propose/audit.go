package propose

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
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
	// unwatched has the resources that the operator has not watched even with a sample of them. Their further found samples are not tried.
	unwatched sets.Set[string]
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
	// isPlainer is set once a part of its spec has been left out.
	isPlainer bool
}

// subject is a sample that can be judged.
type subject struct {
	*plan.Sample
	// plain is the run that has created it, and cases are its own without the races.
	plain evidence.Exhibit
	cases []plan.Case
	// denied has the creations that have failed before it was granted further permissions.
	denied []plan.Case
	// later has those of its cases that wait for the last survey.
	later []plan.Case
	// sure has those that were taken from later to be tried whatever the budget, and so perhaps before that survey.
	sure []plan.Case
}

// isFirst reports whether nothing of that description has been proposed yet, and remembers it.
func (a *Audit) isFirst(description ...any) bool {
	key := fmt.Sprintln(description...)
	defer a.proposed.Insert(key)
	return !a.proposed.Has(key)
}

func (a *Audit) isFirstOfItsKind(s *subject) bool {
	return a.subjects[slices.IndexFunc(a.subjects, func(other *subject) bool { return other.Object.Kind() == s.Object.Kind() })] == s
}

// mayHaveCheaperKind reports whether a sample is so costly that its changes should wait for the other kinds, which may have them too.
func (a *Audit) mayHaveCheaperKind(s *subject) bool {
	const costly = 2
	return s.Cost > costly && slices.ContainsFunc(a.Sources, func(other Source) bool { return other.Object.Kind() != s.Object.Kind() })
}

// screens reports whether a sample's cases may be put into screens.
func (a *Audit) screens(b Bench, s *subject) bool {
	return a.Screens && b.Replay == "" && !s.plain.Run.Blind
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
	case a.Screens && a.isFirstOfItsKind(s):
		return sweptChanges
	case a.Screens:
		return furtherChanges
	}
	return cmp.Or(a.Limit, mostChanges)
}

// Next implements [Proposer].
func (a *Audit) Next(ctx context.Context, b Bench) (batch Batch, err error) {
	if a.proposed == nil {
		a.proposed, a.unwatched = sets.New[string](), sets.New[string]()
	} else if a.surveyed == len(a.Sources) {
		batch.Cases, err = a.races(ctx, b)
		return batch, err
	}
	isAhead := func(is func(Source) bool) bool { return slices.ContainsFunc(a.Sources[a.surveyed:], is) }
	// The named cases must all be in the first batch, since they come first.
	for a.surveyed < len(a.Sources) && (len(batch.Cases) == 0 || isAhead(b.names)) {
		passedOver := len(a.passedOver)
		s, err := a.surveyNext(ctx, b)
		if s != nil {
			err = a.makeCases(ctx, b, s)
			a.spent += surveyCost * s.Cost
		} else if len(a.passedOver) > passedOver && len(a.subjects) > 0 {
			// Many samples in a row may be passed over, and the other labs must not run out of cases meanwhile.
			s = slices.MaxFunc(a.subjects, func(x, y *subject) int { return len(x.later) - len(y.later) })
		}
		if err != nil {
			return Batch{}, err
		}
		if s != nil {
			first := slices.Concat(s.denied, s.takeFirst(b.Named))
			if a.screens(b, s) && a.isFirstOfItsKind(s) && !a.mayHaveCheaperKind(s) {
				first = append(first, s.takeFirstSweeps(b.Named)...)
			}
			for _, c := range first {
				batch.Cases, a.spent = append(batch.Cases, c), a.spent+c.Cost()
			}
		}
	}
	if a.surveyed < len(a.Sources) {
		batch.Ahead = a.ahead(b)
	} else {
		a.arrange(b)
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
	s.cases = []plan.Case{creation(s.Sample)}
	if s.plain.Run.IsSound() {
		specs, err := a.specCases(ctx, b, s)
		if err != nil {
			return fmt.Errorf("%s: %w", s.Object, err)
		}
		s.cases = slices.Concat(s.cases, specs, a.repairCases(s), a.deletionCases(s), a.neighbourCases(s), a.podCases(s), a.readCases(s), a.otherCases(s))
	}
	s.later = InTurns(s.cases)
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

// Cover implements [Proposer].
func (a *Audit) Cover(r *report.Report) {
	for _, s := range a.subjects {
		for _, c := range slices.Concat(s.sure, s.later) {
			if r.Tried[c.Name] == 0 && !slices.Contains(r.Untried, c.Name) {
				a.leaveOutCase(c)
			}
		}
	}
	// A sample for which the operator makes nothing may only be waiting for what the others lack too.
	makesAnything := slices.ContainsFunc(a.subjects, func(s *subject) bool {
		return !s.Found || facts.IsReady(s.plain.Sample(s.CreateStep())) || len(s.plain.Children(s.CreateStep())) > 0
	})
	for _, text := range a.passedOver {
		if !makesAnything && a.surveyed == len(a.Sources) {
			r.Unjudged = append(r.Unjudged, text)
		} else {
			a.Say("%s.", text)
		}
	}
	if len(a.subjects) > 0 && !slices.ContainsFunc(a.subjects, func(s *subject) bool { return s.plain.UnexplainedFailure() == "" }) {
		r.Unjudged = append(r.Unjudged, fmt.Sprintf("the reconciles of each sample that was found keep failing, perhaps for want of a real cluster; "+
			"name one in samples to have that judged. The first fails with: %.300s", a.subjects[0].plain.UnexplainedFailure()))
	}
	if left := len(a.Sources) - a.surveyed; left > 0 && len(a.subjects) > 0 {
		a.Say("The audit has ended before it came to %d further samples.", left)
	}
	if a.unaffordable > 0 {
		a.Say("An audit with no limit (--max-per-check -1) would try up to %d further samples.", a.unaffordable)
	}
	a.cover(r)
}
