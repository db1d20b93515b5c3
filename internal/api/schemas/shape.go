package schemas

import (
	"maps"
	"reflect"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
)

type props = apiextensionsv1.JSONSchemaProps

// Differ reports whether the served and stored versions of a CRD differ in more than their descriptions.
func Differ(crd *crdstate.CRD) bool {
	var first *apiextensionsv1.CustomResourceDefinitionVersion
	for i, v := range crd.Spec.Versions {
		switch {
		case !v.Served && !v.Storage:
		case first == nil:
			first = &crd.Spec.Versions[i]
		case first.Schema != nil && v.Schema != nil && !sameShape(first.Schema.OpenAPIV3Schema, v.Schema.OpenAPIV3Schema):
			return true
		}
	}
	return false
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
