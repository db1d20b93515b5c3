package rules

import (
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// The rules about the random values in Secrets.
var (
	ValueComesBack = &Rule{
		Name: "value-comes-back", Grade: Wrong, scope: lastStep, Judge: judgeReturningValues,
		Doc:      "A random value of a deleted Secret, such as a key, is in the Secret of the next object with that name.",
		Expected: "A new object gets new random values.",
		Remedy:   "Before you reuse a Secret from the cache, check that its owner's UID is the present one.",
	}
	ValueChanges = &Rule{
		Name: "value-changes", Grade: Wrong, Judge: judgeChangingValues,
		Doc: "A random value that a workload uses, such as a password, is drawn anew after ordinary changes of two fields, or after harm to another child or the pods. " +
			"Certificates, their keys and configuration files may change.",
		Expected: "A random value that is in use stays until somebody asks for another.",
		Remedy:   "Read the value from the existing Secret, and draw one only if there is none.",
	}
)

// drawnValues yields the name of each random value of a Secret, and whether an earlier version of the Secret has the same.
func drawnValues(x evidence.Exhibit, key history.Object, old, now *unstructured.Unstructured) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		before, _, _ := unstructured.NestedStringMap(old.Object, "data")
		after, _, _ := unstructured.NestedStringMap(now.Object, "data")
		for _, name := range slices.Sorted(maps.Keys(after)) {
			if before[name] != "" && x.Known().IsDrawn(x.IDOf(key), "data."+name) && !yield("data."+name, after[name] == before[name]) {
				return
			}
		}
	}
}

func judgeReturningValues(x evidence.Exhibit, last int) (all []Finding) {
	s := x.Case.Sample
	if s == nil || !x.Run.IsSound() || last <= s.CreateStep() {
		return nil
	}
	if first, second := x.Sample(s.CreateStep()), x.Sample(last); first == nil || second == nil || first.GetUID() == second.GetUID() {
		return nil
	}
	for _, key := range x.Children(last) {
		old, now := x.Run.State(s.CreateStep()).Get(key), x.Run.End().Get(key)
		if key.Resource != secrets.Resource || old == nil || old.GetUID() == now.GetUID() {
			continue
		}
		for field, isSame := range drawnValues(x, key, old, now) {
			if isSame {
				all = append(all, about(x, key, field, "a new Secret gets the random value of a deleted one",
					fmt.Sprintf("%s of %s is new in every run, and yet the second %s has the value of the first", field, key, s.Object.Kind())))
			}
		}
	}
	return all
}

func judgeChangingValues(x evidence.Exhibit, step int) (all []Finding) {
	done := x.Plan.Step(step)
	isOrdinary := x.SetsSpec(step) && done.Action == plan.Change && len(done.Edits) == 1 && done.Edits[0].Ordinary
	isHarm := done.Target != "" && x.Run.Steps[step].Target.Resource != secrets.Resource || done.Pods == plan.PodsUnready
	if !isOrdinary && !isHarm {
		return nil
	}
	for _, change := range x.Run.Changes(step) {
		key := change.Change.Object
		old, now := x.Run.State(step-1).Get(key), x.Run.State(step).Get(key)
		if key.Resource != secrets.Resource || old == nil || now == nil || holdsCertificate(now) {
			continue
		}
		users := x.Run.State(step - 1).WorkloadsNaming(key)
		for field, isSame := range drawnValues(x, key, old, now) {
			if !isSame && len(users) > 0 && !slices.Contains(documentEndings, path.Ext(field)) && (isHarm || changesWithAnotherField(x, key, done.Edits[0])) {
				all = append(all, about(x, key, field, "a random value that pods use is drawn anew",
					fmt.Sprintf("%s of %s, which %s uses, gets another random value", field, key, users[0])).at(x, change))
			}
		}
	}
	return all
}

// documentEndings are those of files that may have a random part, and rightly change with the spec.
var documentEndings = []string{".json", ".yaml", ".yml", ".toml", ".xml", ".ini", ".conf", ".cfg", ".properties"}

// changesWithAnotherField reports whether an ordinary edit of another field changes a Secret too. Otherwise the edit may have asked for a new value.
func changesWithAnotherField(x evidence.Exhibit, secret history.Object, edit plan.Edit) bool {
	s := x.Case.Sample
	i := slices.IndexFunc(s.Ordinary, func(other plan.Edit) bool { return other.Field != edit.Field })
	return i >= 0 && slices.ContainsFunc(x.First(s.Edited(s.Ordinary[i])).Run.Changes(s.CreateStep()+1), func(r *history.Record) bool {
		return r.Change.Object == secret
	})
}

// holdsCertificate goes by the endings of the files' names. A certificate lists the pods' names, so it rightly changes with the spec.
func holdsCertificate(secret *unstructured.Unstructured) bool {
	data, _, _ := unstructured.NestedStringMap(secret.Object, "data")
	return slices.ContainsFunc(slices.Collect(maps.Keys(data)), func(name string) bool {
		return slices.Contains([]string{".crt", ".pem", ".jks", ".p12"}, path.Ext(name))
	})
}
