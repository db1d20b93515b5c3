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
	Doc:      "A Service selects a workload's pods for the sample, and no pod for this spec, although the workload is still there.",
	Expected: "A Service that had pods keeps some.",
	Remedy:   "Build the selector and the pods' labels from the same fixed labels, and keep users' labels out of the selector.",
}

// selected returns the operator's pods, and its workloads with pod templates, that a Service selects. It is false if there is no selector.
func selected(state *facts.State, service history.Object) (keys []history.Object, selects bool) {
	if state.Get(service) == nil || service.Resource != "services" {
		return nil, false
	}
	selector, _, _ := unstructured.NestedStringMap(state.Get(service).Object, "spec", "selector")
	for key, object := range state.Live() {
		podLabels, _, _ := unstructured.NestedStringMap(object.Object, "spec", "template", "metadata", "labels")
		if key.Resource == "pods" {
			podLabels = object.GetLabels()
		}
		isOurs := key.Namespace == service.Namespace && state.Objects[key].Creator == history.Operator
		if isOurs && labels.SelectorFromSet(selector).Matches(labels.Set(podLabels)) {
			keys = append(keys, key)
		}
	}
	return keys, len(selector) > 0
}

func judgeSelectors(x evidence.Exhibit, step int) (all []Finding) {
	if !x.SetsSpec(step) || len(x.EditsAt(step)) == 0 || !x.IsFair(step) {
		return nil
	}
	state := x.Run.State(step)
	for _, service := range x.Children(step) {
		usual, usuallySelects := selected(x.Plain().Run.End(), service)
		now, selects := selected(state, service)
		i := slices.IndexFunc(usual, func(workload history.Object) bool { return state.Get(workload) != nil })
		if !usuallySelects || !selects || len(now) > 0 || i < 0 {
			continue
		}
		f := about(x, service, "spec.selector", "a Service no longer selects any pod",
			fmt.Sprintf("%s selects the pods of %s for the sample, and none for this spec", service, usual[i]))
		f.Witnesses = usual[i : i+1]
		before, _ := selected(x.Run.State(step-1), service)
		switch {
		case isVaried(x, step):
		case len(before) > 0:
			// That the rest of the change fails is one mistake, and that the Service has gone ahead of it is another.
			f.Headline, f.Cause = "a Service is switched before its pods, and loses them when the change fails", x.Case.Sample.Object.Kind()+": selector"
		default:
			continue
		}
		all = append(all, f)
	}
	return all
}
