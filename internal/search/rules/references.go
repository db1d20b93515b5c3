package rules

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
)

// ReferenceDangles is the rule about what the children name. It takes the plain sample as proof that the reference is meant to resolve.
var ReferenceDangles = &Rule{
	Name: "reference-dangles", Grade: Wrong, Judge: judgeReferences,
	Doc:      "A child names a port, a Secret or its key, a ConfigMap, a claim, an account or a Service that exists for the sample, and not for this spec.",
	Expected: "What a child names exists.",
	Remedy:   "Decide in one place whether the thing is made, and name it only then.",
}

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
