package propose

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/host/certs"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// maxMadeUp bounds the inputs that one sample is given.
const maxMadeUp = 4

// missingInput matches the API's error for a Secret or a ConfigMap that does not exist, as the server and as a cache word it.
var missingInput = regexp.MustCompile(`(?i)\b(secret|configmap)s? \\?"([^"\\]+)\\?" not found`)

// withMissingInput returns a source that also has a Secret or ConfigMap which the sample names and the operator has missed.
// Examples and manuals leave those to their reader.
func withMissingInput(source Source, x evidence.Exhibit) (_ Source, found bool) {
	step := x.Case.Sample.CreateStep()
	said := []any{x.Warnings(step), facts.Status(x.Sample(step))}
	for _, o := range x.Failing(step) {
		said = append(said, o.Error)
	}
	namespace := cmp.Or(source.Object.Key().Namespace, source.Home)
	for _, match := range missingInput.FindAllStringSubmatch(fmt.Sprint(said...), -1) {
		input, err := madeUpInput(strings.ToLower(match[1])+"s", namespace, match[2], facts.Content(source.Object.Unstructured()))
		isKnown := slices.ContainsFunc(source.Needs, func(need plan.Object) bool { return need.Key() == input.Key() })
		if err == nil && !isKnown && source.madeUp < maxMadeUp && samples.Mentions(facts.Content(source.Object.Unstructured()), match[2]) {
			source.Needs, source.madeUp = slices.Concat([]plan.Object{input}, source.Needs), source.madeUp+1
			return source, true
		}
	}
	return source, false
}

// madeUpInput has the keys that a spec selects beside the input's name, or else those of Kubernetes' types for a login and for TLS.
func madeUpInput(resource, namespace, name string, spec map[string]any) (plan.Object, error) {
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
