// Package excuses has the reasons for which a finding is not the operator's fault.
//
// Each rests on an experiment, or on a convention of Kubernetes' API. An excuse makes a finding a note, and never drops one.
package excuses

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// Excuse is one such reason.
type Excuse struct {
	Name string
	// Doc says on what evidence it rests, and Reason begins the text of its notes.
	Doc, Reason string
	// Grade is that of its notes, and Harmless by default.
	Grade rules.Grade
	// Unjudged is set if a case that needs the excuse shows nothing either way.
	Unjudged bool
	// Rules are those whose findings it may excuse.
	Rules []*rules.Rule
	// Applies may also return a remark, such as the operator's own words.
	Applies func(rules.Finding) (remark string, applies bool)
	// forScenarios is set if it needs no sample, and so applies to a scenario of the user's too.
	forScenarios bool
}

// All has the excuses in the order in which they are tried. Those that need a further run come last.
var All = []*Excuse{
	MissingService, UncalledWebhook, DegenerateInput, RefusedOpenly, MadeUpValue, DeprecatedVersion, OnlyHistory, StatusAtRest, MadeAgain, KeptData,
	ReleasedChild, UnsetField, RunningWork, FinishedWork, PodsPending, RecordOfRoute, KeptHistory, RestlessChild, OtherRoute, SharedChild, NotReady, Paused, FixedField,
}

// Judged is a finding, with what excuses it.
type Judged struct {
	rules.Finding
	// Excuse is nil if nothing does.
	Excuse *Excuse
	Remark string
}

// Grade returns how grave it is.
func (j Judged) Grade() rules.Grade {
	if j.Excuse == nil {
		return j.Rule.Grade
	}
	return cmp.Or(j.Excuse.Grade, rules.Harmless)
}

// Judge returns what the rules find in a run, each with the first excuse that applies.
func Judge(x evidence.Exhibit) (all []Judged) {
	for _, f := range rules.Judge(x) {
		j := Judged{Finding: f}
		for _, excuse := range All {
			if !slices.Contains(excuse.Rules, f.Rule) || x.Case.Sample == nil && !excuse.forScenarios {
				continue
			}
			if remark, applies := excuse.Applies(f); applies {
				j.Excuse, j.Remark = excuse, remark
				break
			}
		}
		all = append(all, j)
	}
	return all
}

// routes are the rules that compare a changed object with one that was created so.
var routes = []*rules.Rule{rules.ChildMissing, rules.ChangeIgnored, rules.ChildLeftOver}

// routesAnd returns those, and more.
func routesAnd(more ...*rules.Rule) []*rules.Rule { return slices.Concat(routes, more) }

// when is the function Applies of an excuse without a remark.
func when(applies func(rules.Finding) bool) func(rules.Finding) (string, bool) {
	return func(f rules.Finding) (string, bool) { return "", applies(f) }
}

// saying is the function Applies of an excuse that applies if there is a remark.
func saying(remark func(rules.Finding) string) func(rules.Finding) (string, bool) {
	return func(f rules.Finding) (string, bool) {
		text := remark(f)
		return text, text != ""
	}
}

// objectOf returns the object of a finding as it is after its step, or nil.
func objectOf(f rules.Finding) *unstructured.Unstructured {
	for key, live := range f.Run.State(f.Step).Live() {
		if key.Resource == f.Object.Resource && f.IDOf(key) == f.Object {
			return live
		}
	}
	return nil
}
