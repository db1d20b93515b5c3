package excuses

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// The excuses for what only records the way by which the cluster has got to its state.
var (
	OnlyHistory = &Excuse{
		Name: "only-history", Rules: []*rules.Rule{rules.RaceEndsWrong, rules.ChangeIgnored}, Applies: when(isHistory), forScenarios: true,
		Doc:    "Only a reason, a message, a time, a condition that is true in neither run, or the text of an injected error differs.",
		Reason: "only a record of what has happened on the way differs",
	}
	StatusAtRest = &Excuse{
		Name: "status-at-rest", Rules: []*rules.Rule{rules.ChangesAtRest}, Applies: when(isMeasurement),
		Doc:    "A field of a status catches up once, counts, or measures. One that goes back and forth, and a transition time, are not excused.",
		Reason: "a status changes at a resync or a restart",
	}
	MadeAgain = &Excuse{
		Name: "made-again", Grade: rules.Healed, Rules: []*rules.Rule{rules.RaceRepeatsWork, rules.RaceEndsWrong, rules.UpgradeDisturbs}, forScenarios: true,
		Doc:    "The object is of a built-in kind that holds no data and runs no work, and it was only made, deleted or replaced more or less often.",
		Reason: "something that holds no data and runs no work is made or deleted more or less often",
		Applies: when(func(f rules.Finding) bool {
			isCount := f.Difference.Kind == compare.TooOften || f.Difference.Kind == compare.NotReplaced
			return !facts.HoldsDataOrWork(f.Object.Resource) && (isCount || f.Rule == rules.UpgradeDisturbs && objectOf(f) == nil)
		}),
	}
	RecordOfRoute = &Excuse{
		Name: "record-of-route", Rules: []*rules.Rule{rules.ChangeIgnored, rules.RaceEndsWrong}, Applies: when(recordsRoute),
		Doc: "A label or an annotation differs, and is not stale: its value is none that an earlier spec gets when it is created so. " +
			"An annotation that is empty by one route counts too, since it only repeats that a field was left to its default.",
		Reason: "some labels or annotations record the changes that an object has been through",
	}
	KeptHistory = &Excuse{
		Name: "kept-history", Rules: routes, Applies: when(isRevision),
		Doc: "The child is numbered, and a change makes the operator add one to that series which no spec gets when it is created so. " +
			"Or it is a ConfigMap or a Secret whose successor differs only in a last word that the spec does not have, as a hash does.",
		Reason: "the operator keeps earlier revisions",
	}
	OtherRoute = &Excuse{
		Name: "other-route", Rules: []*rules.Rule{rules.RaceEndsWrong}, Applies: when(isAsIfCreatedSo),
		Doc:    "The race has hidden the first spec, and the field is as for an object that is created with the second. Or it has hidden the object's whole life.",
		Reason: "some races only take the operator by the direct route, which other rules judge",
	}
	RestlessChild = &Excuse{
		Name: "restless-child", Unjudged: true, Applies: when(isRestless),
		Rules:  routesAnd(rules.WriteLoop, rules.ChangeUnnoticed, rules.FailedReadHarms, rules.NeighboursCollide, rules.UpgradeDisturbs, rules.RaceEndsWrong, rules.RaceRepeatsWork),
		Doc:    "The operator changes that object even at rest, which is a finding of its own.",
		Reason: "some cases were not judged, since the operator changes the object even with nothing to do",
	}
)

func isHistory(f rules.Finding) bool {
	text, _ := f.Difference.Field.After.(string)
	quotesError := objdiff.Within(f.Difference.Field.Path, "status") && slices.ContainsFunc(f.Run.Records, func(r *history.Record) bool {
		return r.Request != nil && r.Request.Message != "" && r.Request.Fault != "" && strings.Contains(text, r.Request.Message)
	})
	return quotesError || f.Difference.IsHistory(f.Rule == rules.ChangeIgnored || rules.HidesStates(f.Exhibit))
}

func isMeasurement(f rules.Finding) bool {
	path, seen := f.Difference.Field.Path, sets.New[string]()
	if !objdiff.Within(path, "status") || strings.HasSuffix(path, "].lastTransitionTime") && f.Difference.Field.Before != nil {
		return false
	}
	for _, change := range f.Run.Changes(f.Step) {
		for _, field := range played.Fields(change.Change) {
			value := fmt.Sprint(field.After)
			_, notNumber := strconv.ParseFloat(value, 64)
			_, notDuration := time.ParseDuration(value)
			if field.Path == path && seen.Insert(fmt.Sprint(field.Before)).Has(value) && notNumber != nil && notDuration != nil {
				return false
			}
		}
	}
	return true
}

// differsFrom reports whether the field of a finding also differs from what some edits give when the sample is created so.
func differsFrom(f rules.Finding, edits []plan.Edit) bool {
	s := f.Case.Sample
	return slices.ContainsFunc(f.Compare(f.Step, s.Direct(edits...), s.CreateStep()), func(d compare.Difference) bool {
		return d.ID == f.Difference.ID && (d.Field.Path == f.Difference.Field.Path || d.Field.Path == "")
	})
}

func recordsRoute(f rules.Finding) bool {
	field := f.Difference.Field
	if !rules.IsLabelOrAnnotation(field.Path) || field.After == nil || f.Rule == rules.RaceEndsWrong && field.Before == nil {
		return false
	}
	if objdiff.Within(field.Path, "metadata.annotations") && (field.Before == "" || field.After == "") {
		return true
	}
	for step := range f.Step {
		if f.SetsSpec(step) && !differsFrom(f, f.EditsAt(step)) {
			return false
		}
	}
	return true
}

func isRevision(f rules.Finding) bool {
	series := f.Object.Series()
	if isHashed := hasSuccessor(f); isHashed || series == f.Object {
		return isHashed
	}
	if addsRevision(f.Exhibit, f.Step, series, f.Case.Edits) {
		return true
	}
	if facts.HoldsData(series.Resource) || facts.IsWorkload(series.Resource) {
		return false // the number of such a child is its place among the replicas
	}
	return slices.ContainsFunc(f.Case.Sample.Ordinary, func(edit plan.Edit) bool {
		edited := f.First(f.Case.Sample.Edited(edit))
		return edited.Run.IsSound() && addsRevision(edited, edited.Run.Last(), series, []plan.Edit{edit})
	})
}

// addsRevision reports whether a run has added a child to a series by some step, which the sample gets neither as it is nor with the run's edits.
func addsRevision(x evidence.Exhibit, step int, series compare.ID, edits []plan.Edit) bool {
	s := x.Case.Sample
	return slices.ContainsFunc(x.Run.State(step).MadeSince(x.Run.State(s.CreateStep())), func(key history.Object) bool {
		return x.IDOf(key).Series() == series && x.Plain().Run.End().Get(key) == nil && x.First(s.Direct(edits...)).Run.State(s.CreateStep()).Get(key) == nil
	})
}

// hashedName has what comes before a last word that could be a hash.
var hashedName = regexp.MustCompile(`^(.+[-.])([a-z0-9]{6,})$`)

// hasSuccessor reports whether a ConfigMap or a Secret that is left over has one beside it with another hash in its name. A rollback needs the old one.
func hasSuccessor(f rules.Finding) bool {
	old := hashedName.FindStringSubmatch(f.Object.Name)
	if f.Rule != rules.ChildLeftOver || old == nil || f.Object.Resource != "configmaps" && f.Object.Resource != secrets.Resource {
		return false
	}
	specs := fmt.Sprint(facts.Content(f.Sample(f.Step-1)), facts.Content(f.Sample(f.Step)))
	return slices.ContainsFunc(f.Children(f.Step), func(key history.Object) bool {
		next := hashedName.FindStringSubmatch(key.Name)
		isAlike := key.Resource == f.Object.Resource && next != nil && next[1] == old[1] && next[2] != old[2] && len(next[2]) == len(old[2])
		return isAlike && !strings.Contains(specs, old[2]) && strings.ContainsAny(old[2]+next[2], "0123456789")
	})
}

func isAsIfCreatedSo(f rules.Finding) bool {
	s, edits := f.Case.Sample, f.EditsAt(f.Step)
	if len(f.Children(s.CreateStep())) > 0 || f.Difference.Kind == compare.NotReplaced {
		return false
	}
	if f.Sample(f.Step) == nil {
		return f.Difference.Kind == compare.Missing // the operator has had no reason to make what would have stayed
	}
	return len(edits) > 0 && f.First(s.Direct(edits...)).Run.Passed(s.CreateStep()) && !differsFrom(f, edits)
}

func isRestless(f rules.Finding) bool {
	s, id := f.Case.Sample, cmp.Or(f.Difference.ID, f.Object)
	if f.Plan.Shared {
		return false // the sample's own creation, or its rest
	}
	resting := f.First(s.Resting())
	for step := s.CreateStep() + 1; resting.Run.Passed(step); step++ {
		for _, unrest := range rules.Unrest(resting, step) {
			if unrest.Object == id && !objdiff.Within(unrest.Field, "status") {
				return true
			}
		}
	}
	return false
}
