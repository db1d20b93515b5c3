package project

import (
	"cmp"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/samples"
)

// leastOf returns an object of a CRD's stored version that has only a spec, and only the required fields.
func (p *Project) leastOf(crd *crd) *example {
	version := crd.Spec.Versions[max(0, slices.IndexFunc(crd.Spec.Versions, func(v crdVersion) bool { return v.Storage }))]
	o := &unstructured.Unstructured{Object: map[string]any{}}
	if version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
		root := *version.Schema.OpenAPIV3Schema
		if _, found := root.Properties["spec"]; found {
			root.Required = slices.Concat(root.Required, []string{"spec"})
		}
		o.Object, _ = least(root).(map[string]any)
	}
	resource := resourceOf(crd).WithVersion(version.Name)
	o.SetGroupVersionKind(resource.GroupVersion().WithKind(crd.Spec.Names.Kind))
	o.SetName(strings.ToLower(crd.Spec.Names.Kind) + "-sample")
	if crd.Spec.Scope == apiextensionsv1.NamespaceScoped {
		o.SetNamespace(p.Namespace())
	}
	return &example{Object: samples.Object{Unstructured: o}, resource: resource}
}

// formatExamples has a valid text for each of the commonest formats.
var formatExamples = map[string]string{"byte": "c2FtcGxl", "date-time": "2026-01-01T00:00:00Z", "duration": "1m", "uri": "http://127.0.0.1:1"}

func least(s apiextensionsv1.JSONSchemaProps) (value any) {
	switch {
	case s.Default != nil:
		_ = kjson.Unmarshal(s.Default.Raw, &value)
	case len(s.Enum) > 0:
		_ = kjson.Unmarshal(s.Enum[0].Raw, &value)
	case s.Type == "boolean":
		return false
	case s.Type == "integer" || s.Type == "number" || s.XIntOrString:
		return int64(ptr.Deref(s.Minimum, 1))
	case s.Type == "string":
		length := min(max(ptr.Deref(s.MinLength, 0), 6), ptr.Deref(s.MaxLength, 1000), 1000)
		return cmp.Or(formatExamples[s.Format], strings.Repeat("sample", 200)[:max(length, 0)])
	case s.Type == "array" && s.Items != nil && s.Items.Schema != nil:
		return []any{least(*s.Items.Schema)}
	default:
		fields := map[string]any{}
		for _, name := range s.Required {
			fields[name] = least(s.Properties[name])
		}
		return fields
	}
	return value
}
