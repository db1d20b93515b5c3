// Package conversion points CRDs at a test's conversion webhook, by envtest's rule.
package conversion

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
)

// Rule decides which CRDs get the conversion webhook.
type Rule struct {
	Scheme *runtime.Scheme // nil leaves every CRD's conversion as it is written
	Always bool            // whatever the scheme says
}

// Decide gives a CRD the webhook if its types are convertible in the scheme,
// and otherwise takes its conversion away. One warning names all that lose fields by this.
func (r Rule) Decide(ctx context.Context, crds []blueprint.CRD) {
	var lossy []string
	for i, crd := range crds {
		if crds[i].Conversion = blueprint.AsWritten; r.Scheme == nil || crd.Object.Spec.PreserveUnknownFields {
			continue
		}
		convertible, why := Convertible(r.Scheme, schema.GroupKind{Group: crd.Object.Spec.Group, Kind: crd.Object.Spec.Names.Kind})
		if crds[i].Conversion = blueprint.ByOperator; convertible || r.Always {
			continue
		}
		if crds[i].Conversion = blueprint.NoConverter; versionsDiffer(crd.Object) {
			lossy = append(lossy, fmt.Sprintf("%s (%s: %s)", crd.Object.Name, filepath.Base(crd.Origin), why))
		}
	}
	if len(lossy) > 0 {
		logs.Warn(ctx, "conversion is left off for CRDs whose versions differ, so reading one version as another drops fields: %s", kube.Enumerate(lossy))
	}
}

// Apply returns a CRD with the conversion that was decided. It shares all else with the blueprint's.
func Apply(crd blueprint.CRD, url string, ca []byte) *crdstate.CRD {
	applied := *crd.Object
	switch crd.Conversion {
	case blueprint.NoConverter:
		applied.Spec.Conversion = nil
	case blueprint.ByOperator:
		applied.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{
			Strategy: apiextensionsv1.WebhookConverter,
			Webhook: &apiextensionsv1.WebhookConversion{
				ConversionReviewVersions: []string{"v1", "v1beta1"},
				ClientConfig:             &apiextensionsv1.WebhookClientConfig{URL: &url, CABundle: ca},
			},
		}
	}
	return &applied
}

// Convertible reports whether a scheme has a Hub and Convertible types for a kind.
func Convertible(scheme *runtime.Scheme, kind schema.GroupKind) (ok bool, whyNot string) {
	for gvk := range scheme.AllKnownTypes() {
		if gvk.GroupKind() != kind {
			continue
		}
		obj, err := scheme.New(gvk)
		if err == nil {
			ok, err = conversion.IsConvertible(scheme, obj)
		}
		if err != nil {
			return false, err.Error()
		}
		return ok, "the scheme does not have a Hub and Convertible types for it"
	}
	return false, "the scheme has no type for it"
}

func versionsDiffer(crd *crdstate.CRD) bool {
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
func sameShape(a, b *apiextensionsv1.JSONSchemaProps) bool {
	if a == nil || b == nil {
		return a == b
	}
	x, y := *a, *b
	if x.Items != nil && y.Items != nil && sameShape(x.Items.Schema, y.Items.Schema) {
		x.Items, y.Items = nil, nil
	}
	x.Description, x.Properties, y.Description, y.Properties = "", nil, "", nil
	return reflect.DeepEqual(x, y) &&
		maps.EqualFunc(a.Properties, b.Properties, func(p, q apiextensionsv1.JSONSchemaProps) bool { return sameShape(&p, &q) })
}
