// Package rules has what must hold for every operator. A rule is a named value with a pure function that judges one run by its evidence.
package rules

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// Rule is one thing that must hold.
type Rule struct {
	// Name is part of the identity of its findings, so it never changes.
	Name string
	// Doc says what breaks the rule, Expected what a correct operator does, and Remedy what usually mends it.
	Doc, Expected, Remedy string
	Grade                 Grade
	// Judge returns what is wrong in one step of a run.
	Judge func(x evidence.Exhibit, step int) []Finding
	scope scope
}

// scope says which steps of which runs a rule judges.
type scope int

const (
	// calmSteps are those that a run of a sample without a race has got through.
	calmSteps scope = iota
	// lastStep is that of any run.
	lastStep
	everyStep
)

// All has the rules, those about the gravest harm first.
var All = []*Rule{
	Panic, OperatorExits, RequestDenied, WriteLoop, NeverSettles, StepFails, WriteRefused, ReconcileFails, FieldNeverWorks, UpdateNeverEnds, DeletionStuck,
	StatusNotRecovered, UpgradeFreezes, CheckFails, InvariantBroken, ValueComesBack, RaceEndsWrong, ScaledToZero, ValueChanges, ZeroLost,
	ChildLost, ChildMissing, ChildLeftOver, ChangeIgnored, ChangeUnnoticed, PodsKeepOldValue, AutoscalerOverruled,
	ChangesAtRest, FailedReadHarms, ChildLeaked, NeighboursCollide, VersionLosesField, UpgradeDisturbs, ReferenceDangles, ServiceSelectsNothing,
	DoneThoughFailed, ReadyWithoutPods, StatusDependsOnRoute, GenerationBehind, FieldReachesNothing, FieldPruned, Unrepeatable, RaceRepeatsWork,
}

// Named returns a rule, or nil.
func Named(name string) *Rule {
	if i := slices.IndexFunc(All, func(r *Rule) bool { return r.Name == name }); i >= 0 {
		return All[i]
	}
	return nil
}

// Grade says how grave a finding is.
type Grade string

// The values of [Grade], the gravest first. From Minor on they make a note, which fails nothing.
const (
	Panicked Grade = "a panic"
	Stuck    Grade = "stuck"
	Broken   Grade = "a broken check"
	Wrong    Grade = "wrong for good"
	Wasteful Grade = "made or deleted too often"
	Minor    Grade = "minor"
	Healed   Grade = "healed"
	Harmless Grade = "harmless"
)

// Finding is one thing that is wrong in a run.
type Finding struct {
	evidence.Exhibit
	Rule *Rule
	Step int
	// Object is what is wrong, or only its resource, or nothing. Field is its field, or else what tells the failure from others.
	Object compare.ID
	Field  string
	// Headline names the harm in a few words, and Text says what has happened.
	Headline, Text string
	// Cause, if it is set, is equal for findings that one mistake explains, so that they are told together.
	Cause string
	// Source is the operator's line of code, and Focus the record to point to. Either may be unknown.
	Source string
	Focus  history.Seq
	// Certain is set if to see it once is proof, as for a panic. Others must come again in replays.
	Certain bool
	// Message is the error behind it.
	Message string
	// Difference is how it differs from the state after AgainstStep of Against. Against is nil if it was compared with none.
	Difference  compare.Difference
	Against     *plan.Plan
	AgainstStep int
	// Witnesses are further objects, or missing ones, that a reader must look at to see it.
	Witnesses []history.Object
	// Mask would leave it out. It is zero if none would.
	Mask compare.Mask
}

// ID returns the finding's identity: its rule, the kind of its sample, and the resource and field that are wrong.
func (f Finding) ID() string {
	kind := ""
	if s := f.Case.Sample; s != nil {
		kind = s.Object.Kind()
	}
	object := path.Join(f.Object.Resource, f.WithoutName(f.Object.Series().Name))
	// An accepted line has other uses for these signs.
	id := strings.NewReplacer("#", "", "=>", "->").Replace(fmt.Sprint(f.Rule.Name, " ", kind, " ", object, " ", f.Field))
	return strings.Join(strings.Fields(id), " ")
}

// Judge returns what the rules find in a run, once for each identity and step, without what the user has masked.
func Judge(x evidence.Exhibit) (all []Finding) {
	for step := range x.Run.Steps {
		seen, isCalm := sets.New[string](), x.Plan.Tolerant && x.Run.Passed(step) && step > 0
		isSuperseded := x.IsSuperseded(step)
		for _, rule := range All {
			if rule.scope == calmSteps && !isCalm || rule.scope == lastStep && step < x.Run.Last() || rule.scope != lastStep && isSuperseded {
				continue
			}
			for _, f := range rule.Judge(x, step) {
				f.Exhibit, f.Rule, f.Step = x, rule, step
				isMasked := f.Mask.Resource != "" && slices.ContainsFunc(x.Masks, func(m compare.Mask) bool { return m.Covers(f.Mask) })
				if id := f.ID(); !isMasked && !seen.Has(id) {
					seen.Insert(id)
					all = append(all, f)
				}
			}
		}
	}
	return all
}
