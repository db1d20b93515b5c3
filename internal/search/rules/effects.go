package rules

import (
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// FieldReachesNothing is the rule that a field which is meant for Kubernetes gets there.
var FieldReachesNothing = &Rule{
	Name: "field-reaches-nothing", Grade: Wrong, Judge: judgeEffect,
	Doc: "A field with the shape of a part of a Kubernetes object, such as labels, tolerations or resources, changes no object. " +
		"Any other field of a pod, such as affinity, counts if one beside it does reach the pods.",
	Expected: "The value reaches one of the children.",
	Remedy:   "Copy the field into the child that it is meant for, or take it out of the API.",
}

func judgeEffect(x evidence.Exhibit, step int) []Finding {
	edits := x.Plan.Step(step).Edits
	if step != x.Case.Sample.CreateStep() || len(edits) != 1 || !edits[0].ForKubernetes && len(edits[0].Beside) == 0 ||
		!isVaried(x, step) || len(x.Children(step)) == 0 || x.HasEffect() {
		return nil
	}
	// All such fields but the maps of labels and annotations are a pod's, and another operator may make the pods of a custom resource.
	if !edits[0].Unordered && !slices.ContainsFunc(x.Children(step), func(key history.Object) bool { return mayHavePods(key.Resource) }) {
		return nil
	}
	field := edits[0].Field
	text := "no object differs from those of the sample, so " + field + " does nothing"
	if !edits[0].ForKubernetes {
		working := workingNeighbour(x, edits[0])
		if working == "" {
			return nil
		}
		text += ", although " + working + " beside it reaches the pods"
	}
	f := aboutSample(x, field, "the field "+field+" reaches no object", text)
	f.Witnesses = x.Children(step)
	return []Finding{f}
}

func mayHavePods(resource string) bool {
	return facts.IsWorkload(resource) || !facts.IsBuiltIn(resource)
}

// workingNeighbour returns a field beside that of an edit which changes a workload, and so shows that the pods which both are for exist.
// It returns "" if the sample has a field of the edit's name elsewhere, which may rightly win.
func workingNeighbour(x evidence.Exhibit, edit plan.Edit) string {
	s, isOverruled := x.Case.Sample, false
	samples.Walk(facts.Content(x.Plain().Sample(s.CreateStep())), func(name string, _ any) {
		isOverruled = isOverruled || name != "" && strings.HasSuffix(edit.Field, "."+name)
	})
	for i := 0; !isOverruled && i < len(edit.Beside); i++ {
		p := s.Creating(edit.Beside[i])
		p.Shared = true
		if other := x.First(p); other.Run.Passed(s.CreateStep()) && !other.HasNewTrouble(s.CreateStep()) &&
			slices.ContainsFunc(other.Compare(s.CreateStep(), s.Creating(), s.CreateStep()), func(d compare.Difference) bool {
				return d.Kind == compare.Changed && mayHavePods(d.ID.Resource) && evidence.KeyOf(d.ID) != s.Object.Key()
			}) {
			return edit.Beside[i].Field
		}
	}
	return ""
}
