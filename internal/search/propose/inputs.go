package propose

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/host/certs"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// mends each return a found sample in a better form, if its run shows what is amiss.
var mends = []func(Source, evidence.Exhibit) (_ Source, applies bool){withoutRefusedNeed, inWatchedNamespace, withMissingInput}

// withoutRefusedNeed returns a source without a companion that a webhook has refused. The sample may do without that.
func withoutRefusedNeed(source Source, x evidence.Exhibit) (_ Source, found bool) {
	i := slices.IndexFunc(source.Needs, func(need plan.Object) bool { return strings.Contains(x.Run.Skipped, need.String()+": ") })
	if i >= 0 {
		source.Needs = slices.Delete(slices.Clone(source.Needs), i, i+1)
	}
	return source, i >= 0
}

// maxMadeUp bounds the inputs that one sample is given.
const maxMadeUp = 4

// missingInput matches the API's error for an object that does not exist and can be made up, as the server and as a cache word it.
var missingInput = regexp.MustCompile(`(?i)\b(?:(secret|configmap|namespace|serviceaccount|service)s?|(deployment|statefulset)s?\.apps) \\?"([^"\\]+)\\?" not found`)

// plainWorkload has a place for the object's name, as do the templates in plainInputs.
const plainWorkload = `"apiVersion":"apps/v1","spec":{"selector":{"matchLabels":{"app":%[1]q}},"template":{"metadata":{"labels":{"app":%[1]q}},
	"spec":{"containers":[{"name":"app","image":"example.com/audit:1","resources":{"requests":{"cpu":"100m","memory":"64Mi"}}}]}}}`

// plainInputs has the fields of the made-up objects that hold no data, by their resource.
var plainInputs = map[string]string{
	"namespaces":        `"apiVersion":"v1","kind":"Namespace","metadata":{"name":%q}`,
	"serviceaccounts":   `"apiVersion":"v1","kind":"ServiceAccount","metadata":{"name":%q}`,
	"services":          `"apiVersion":"v1","kind":"Service","spec":{"selector":{"app":%q},"ports":[{"name":"http","port":80}]}`,
	"deployments.apps":  `"kind":"Deployment",` + plainWorkload,
	"statefulsets.apps": `"kind":"StatefulSet",` + plainWorkload,
}

// withMissingInput returns a source that also has what the operator or its webhook has missed: a namespace, or an object that the sample names.
// Examples and manuals leave those to their reader.
func withMissingInput(source Source, x evidence.Exhibit) (_ Source, found bool) {
	step := x.Case.Sample.CreateStep()
	said := []any{x.Run.Skipped, x.Warnings(step), facts.Status(x.Sample(step))}
	for _, o := range x.Failing(step) {
		said = append(said, o.Error)
	}
	namespace := cmp.Or(source.Object.Key().Namespace, source.Home)
	for _, match := range missingInput.FindAllStringSubmatch(fmt.Sprint(said...), -1) {
		resource := strings.ToLower(match[1]) + "s"
		if match[2] != "" {
			resource = strings.ToLower(match[2]) + "s.apps"
		}
		input, err := madeUpInput(resource, namespace, match[3], facts.Content(source.Object.Unstructured()))
		isKnown := slices.ContainsFunc(source.Needs, func(need plan.Object) bool { return need.Key() == input.Key() })
		isWanted := input.Resource == "namespaces" || samples.Mentions(facts.Content(source.Object.Unstructured()), match[3])
		if err == nil && !isKnown && source.madeUp < maxMadeUp && isWanted {
			source.Needs, source.madeUp = slices.Concat([]plan.Object{input}, source.Needs), source.madeUp+1
			return source, true
		}
	}
	return source, false
}

// inWatchedNamespace returns a source that has been moved, with its companions, to where the operator watches its kind, if it was elsewhere.
func inWatchedNamespace(source Source, x evidence.Exhibit) (_ Source, found bool) {
	own, watched := source.Object.Key(), sets.New[string]()
	for _, record := range x.Run.Own(x.Run.During(0)) {
		if w := record.Request; w != nil && w.Verb == "watch" && w.Resource == own.Resource {
			watched.Insert(w.Namespace)
		}
	}
	if len(watched) == 0 || watched.HasAny("", own.Namespace) {
		return source, false
	}
	source.Home = sets.List(watched)[0]
	moved := func(objects ...plan.Object) (all []plan.Object) {
		for _, o := range objects {
			if o.Key().Namespace == own.Namespace {
				o = o.Moved(source.Home, o.Key().Name)
			}
			all = append(all, o)
		}
		return all
	}
	source.Object, source.Needs, source.Others = moved(source.Object)[0], moved(source.Needs...), moved(source.Others...)
	return source, true
}

// madeUpInput gives a Secret or ConfigMap the keys that a spec selects beside its name, or else those of Kubernetes' types for a login and for TLS.
func madeUpInput(resource, namespace, name string, spec map[string]any) (plan.Object, error) {
	if resource == "namespaces" {
		namespace = ""
	}
	if fields, isPlain := plainInputs[resource]; isPlain {
		return plan.Object{Resource: resource, Content: codec.Fields(fmt.Appendf(nil, "{"+fields+"}", name))}.Moved(namespace, name), nil
	}
	var keys []string
	samples.Walk(spec, func(_ string, part any) {
		reference, _ := part.(map[string]any)
		if key, selects := reference["key"].(string); selects && samples.Mentions(reference, name) {
			keys = append(keys, key)
		}
	})
	if len(keys) == 0 {
		keys = []string{corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey, corev1.TLSCertKey, corev1.TLSPrivateKeyKey, corev1.ServiceAccountRootCAKey}
	}
	certificate, privateKey, err := certs.NewCA(name)
	data := map[string]any{}
	for _, key := range keys {
		data[key] = cmp.Or(map[string]string{".crt": string(certificate), ".pem": string(certificate), ".key": string(privateKey)}[path.Ext(key)], "made-up-"+key)
	}
	content := map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "data": data}
	if resource == secrets.Resource {
		content = map[string]any{"apiVersion": "v1", "kind": "Secret", "stringData": data}
	}
	return plan.Object{Resource: resource, Content: content}.Moved(namespace, name), err
}
