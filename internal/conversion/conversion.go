// Package conversion points CRDs at a test's conversion webhook, by envtest's rule.
package conversion

import (
	"context"
	"maps"
	"reflect"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"

	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/logs"
)

// Rewriter knows one cluster's webhook address and scheme.
type Rewriter struct {
	Scheme *runtime.Scheme
	Always bool // whatever the scheme says
	URL    string
	CA     []byte
}

// Rewrite gives crd the webhook if its types are convertible in the scheme,
// and otherwise takes its conversion away.
func (r Rewriter) Rewrite(ctx context.Context, crd *crdstate.CRD, origin string) {
	if crd.Spec.PreserveUnknownFields {
		return
	}
	convertible, why := r.convertible(crd)
	if convertible || r.Always {
		crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{
			Strategy: apiextensionsv1.WebhookConverter,
			Webhook: &apiextensionsv1.WebhookConversion{
				ConversionReviewVersions: []string{"v1", "v1beta1"},
				ClientConfig:             &apiextensionsv1.WebhookClientConfig{URL: &r.URL, CABundle: r.CA},
			},
		}
		return
	}
	if versionsDiffer(crd) {
		logs.Warn(ctx, "the versions of CRD %s (%s) differ, but conversion is left off, so reading one as another drops fields: %s", crd.Name, origin, why)
	}
	crd.Spec.Conversion = nil
}

func (r Rewriter) convertible(crd *crdstate.CRD) (ok bool, whyNot string) {
	kind := schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}
	for gvk := range r.Scheme.AllKnownTypes() {
		if gvk.GroupKind() != kind {
			continue
		}
		obj, err := r.Scheme.New(gvk)
		if err == nil {
			ok, err = conversion.IsConvertible(r.Scheme, obj)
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
