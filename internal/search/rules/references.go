package rules

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// The rules about what the children name and select. Each takes the plain sample as proof that the reference is meant to resolve.
var (
	ReferenceDangles = &Rule{
		Name: "reference-dangles", Grade: Wrong, Judge: judgeReferences,
		Doc:      "A child names a port, a Secret or its key, a ConfigMap, a claim, an account or a Service that exists for the sample, and not for this spec.",
		Expected: "What a child names exists.",
		Remedy:   "Decide in one place whether the thing is made, and name it only then.",
	}
	ServiceSelectsNothing = &Rule{
		Name: "service-selects-nothing", Grade: Wrong, Judge: judgeSelectors,
		Doc:      "A Service selects a workload's pods for the sample, and no pod for this spec, although the workload is still there.",
		Expected: "A Service that had pods keeps some.",
		Remedy:   "Build the selector and the pods' labels from the same fixed labels, and keep users' labels out of the selector.",
	}
	FieldReachesNothing = &Rule{
		Name: "field-reaches-nothing", Grade: Wrong, Judge: judgeEffect,
		Doc: "A field with the shape of a part of a Kubernetes object, such as labels, tolerations or resources, changes no object. " +
			"Any other field of a pod, such as affinity, counts if one beside it does reach the pods.",
		Expected: "The value reaches one of the children.",
		Remedy:   "Copy the field into the child that it is meant for, or take it out of the API.",
	}
)

// name is something that one object defines and another may refer to. Its sort is a resource, or "port".
type name struct{ sort, name string }

// referringFields has the sort of name that Kubernetes' API keeps in a field, by the end of the field's path.
var referringFields = map[string]string{
	".port": "port", ".targetPort": "port", ".serviceName": "services", ".service.name": "services",
	".secretName": "secrets", ".secretRef.name": "secrets", ".secretKeyRef.name": "secrets", ".secret.name": "secrets",
	".configMap.name": "configmaps", ".configMapRef.name": "configmaps", ".configMapKeyRef.name": "configmaps",
	".claimName": "persistentvolumeclaims", ".serviceAccountName": "serviceaccounts",
}

var serviceAddress = regexp.MustCompile(`([a-z0-9-]+)\.[a-z0-9-]+\.svc\b`)

// namesIn returns the names that the objects of a state define, and those that the operator's own refer to, each with the object that does.
func namesIn(state *facts.State) (defined sets.Set[name], used map[name]history.Object) {
	defined, used = sets.New[name](), map[name]history.Object{}
	for key, object := range state.Live() {
		defined.Insert(name{key.Resource, key.Name})
		data, _ := object.Object["data"].(map[string]any)
		for entry := range data {
			defined.Insert(name{key.Resource, key.Name + "/" + entry})
		}
		// What Kubernetes has made from a child, such as an earlier ReplicaSet, neither defines a port nor refers to anything.
		if state.Objects[key].Creator != history.Operator {
			continue
		}
		walk("", facts.Content(object), func(path, text string, siblings map[string]any) {
			if strings.HasSuffix(path, ".ports.name") {
				defined.Insert(name{"port", text})
			}
			for ending, sort := range referringFields {
				if strings.HasSuffix(path, ending) && siblings["optional"] != true {
					used[name{sort, text}] = key
					if entry, hasKey := siblings["key"].(string); hasKey {
						used[name{sort, text + "/" + entry}] = key
					}
				}
			}
			for _, match := range serviceAddress.FindAllStringSubmatch(text, -1) {
				used[name{"services", match[1]}] = key
			}
		})
	}
	return defined, used
}

// RefersTo reports whether an object names another in one of the fields that Kubernetes' API has for that.
func RefersTo(object *unstructured.Unstructured, other compare.ID) (refers bool) {
	walk("", facts.Content(object), func(path, text string, _ map[string]any) {
		for ending, sort := range referringFields {
			refers = refers || strings.HasSuffix(path, ending) && sort == other.Resource && text == other.Name
		}
	})
	return refers
}

// walk visits each text that is the value of a field. Paths have no indexes.
func walk(path string, value any, visit func(path, text string, siblings map[string]any)) {
	items, _ := value.([]any)
	for _, item := range items {
		walk(path, item, visit)
	}
	fields, _ := value.(map[string]any)
	for key, field := range fields {
		if text, isText := field.(string); isText {
			visit(path+"."+key, text, fields)
		}
		walk(path+"."+key, field, visit)
	}
}

// isVaried reports whether a step has given the sample a spec with edits, and the operator has had no trouble with that.
func isVaried(x evidence.Exhibit, step int) bool {
	return x.SetsSpec(step) && len(x.EditsAt(step)) > 0 && x.Sample(step) != nil && x.IsFair(step) && !x.HasNewTrouble(step)
}

func judgeReferences(x evidence.Exhibit, step int) (all []Finding) {
	if !isVaried(x, step) {
		return nil
	}
	usuallyDefined, _ := namesIn(x.Plain().Run.End())
	defined, used := namesIn(x.Run.State(step))
	for n, key := range used {
		// If the spec itself has the name, then the user has asked for it.
		if usuallyDefined.Has(n) && !defined.Has(n) && !samples.Mentions(facts.Content(x.Sample(step)), n.name) {
			f := about(x, key, "", fmt.Sprintf("%s names %s that does not exist", aKind(x, key.Resource), aKind(x, n.sort)),
				fmt.Sprintf("%s names the %s %s, which exists for the sample and not for this spec", key, x.KindOf(n.sort), n.name))
			f.Field = n.sort + "/" + x.WithoutName(n.name)
			if named, _, _ := strings.Cut(n.name, "/"); n.sort != "port" {
				f.Witnesses = []history.Object{{Resource: n.sort, Namespace: key.Namespace, Name: named}}
			}
			all = append(all, f)
		}
	}
	slices.SortFunc(all, func(a, b Finding) int { return strings.Compare(a.Text, b.Text) })
	return all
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
