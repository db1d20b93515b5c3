package schemas

import (
	"maps"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
)

type props = apiextensionsv1.JSONSchemaProps

type version = apiextensionsv1.CustomResourceDefinitionVersion

// Differ reports whether the served and stored versions of a CRD differ in more than their descriptions.
func Differ(crd *crdstate.CRD) bool {
	used := slices.DeleteFunc(slices.Clone(crd.Spec.Versions), func(v version) bool { return !v.Served && !v.Storage })
	return len(used) > 1 && used[0].Schema != nil && slices.ContainsFunc(used[1:], func(v version) bool {
		return v.Schema != nil && !sameShape(used[0].Schema.OpenAPIV3Schema, v.Schema.OpenAPIV3Schema)
	})
}

// sameShape compares schemas apart from their fields' descriptions.
func sameShape(a, b *props) bool {
	if a == nil || b == nil {
		return a == b
	}
	x, y := *a, *b
	if x.Items != nil && y.Items != nil && sameShape(x.Items.Schema, y.Items.Schema) {
		x.Items, y.Items = nil, nil
	}
	x.Description, x.Properties, y.Description, y.Properties = "", nil, "", nil
	return reflect.DeepEqual(x, y) &&
		maps.EqualFunc(a.Properties, b.Properties, func(p, q props) bool { return sameShape(&p, &q) })
}
