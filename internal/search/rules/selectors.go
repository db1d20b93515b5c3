package rules

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
)

// ServiceSelectsNothing is the rule about what the children select. It takes the plain sample as proof that there should be pods.
var ServiceSelectsNothing = &Rule{
	Name: "service-selects-nothing", Grade: Wrong, Judge: judgeSelectors,
	Doc:      "A Service or a disruption budget selects a workload's pods for the sample, and no pod for this spec, although the workload is still there.",
	Expected: "A Service that had pods keeps some.",
	Remedy:   "Build the selector and the pods' labels from the same fixed labels, and keep users' labels out of the selector.",
}

// selectorOf returns the labels by which a Service or a disruption budget chooses pods. Any other object has none.
func selectorOf(state *facts.State, key history.Object) map[string]string {
	path := map[string][]string{"services": {"spec", "selector"}, "poddisruptionbudgets.policy": {"spec", "selector", "matchLabels"}}[key.Resource]
	if state.Get(key) == nil || path == nil {
		return nil
	}
	if _, hasMore, _ := unstructured.NestedSlice(state.Get(key).Object, "spec", "selector", "matchExpressions"); hasMore {
		return nil
	}
	selector, _, _ := unstructured.NestedStringMap(state.Get(key).Object, path...)
	return selector
}

// selected returns the operator's pods, and its workloads with pod templates, that an object selects. It is false if there is no selector.
func selected(state *facts.State, chooser history.Object) (keys []history.Object, selects bool) {
	selector := selectorOf(state, chooser)
	if len(selector) == 0 {
		return nil, false
	}
	for key, object := range state.Live() {
		podLabels, _, _ := unstructured.NestedStringMap(object.Object, "spec", "template", "metadata", "labels")
		if key.Resource == "pods" {
			podLabels = object.GetLabels()
		}
		isOurs := key.Namespace == chooser.Namespace && state.Objects[key].Creator == history.Operator
		if isOurs && labels.SelectorFromSet(selector).Matches(labels.Set(podLabels)) {
			keys = append(keys, key)
		}
	}
	return keys, true
}

func judgeSelectors(x evidence.Exhibit, step int) (all []Finding) {
	if !x.SetsSpec(step) || len(x.EditsAt(step)) == 0 || !x.IsFair(step) {
		return nil
	}
	state := x.Run.State(step)
	for _, chooser := range x.Children(step) {
		usual, usuallySelects := selected(x.Plain().Run.End(), chooser)
		now, selects := selected(state, chooser)
		i := slices.IndexFunc(usual, func(workload history.Object) bool { return state.Get(workload) != nil })
		if !usuallySelects || !selects || len(now) > 0 || i < 0 {
			continue
		}
		f := about(x, chooser, "spec.selector", aKind(x, chooser.Resource)+" no longer selects any pod",
			fmt.Sprintf("%s selects the pods of %s for the sample, and none for this spec", chooser, usual[i]))
		f.Witnesses = usual[i : i+1]
		before, _ := selected(x.Run.State(step-1), chooser)
		switch {
		case isVaried(x, step):
		case len(before) > 0:
			// That the rest of the change fails is one mistake, and that the Service has gone ahead of it is another.
			f.Headline, f.Cause = aKind(x, chooser.Resource)+" is switched before its pods, and loses them when the change fails", x.Case.Sample.Object.Kind()+": selector"
		default:
			continue
		}
		all = append(all, f)
	}
	return all
}
