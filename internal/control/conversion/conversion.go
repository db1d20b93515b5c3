// Package conversion points CRDs at a test's conversion webhook, by envtest's rule.
package conversion

import (
	"context"
	"fmt"
	"path/filepath"
	"reflect"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/schemas"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
)

// Rule decides which CRDs get the conversion webhook.
type Rule struct {
	Scheme *runtime.Scheme // nil leaves every CRD's conversion as it is written
	Always bool            // whatever the scheme says
	// Declared adds the CRDs whose manifests ask for a webhook. One with a single version is left
	// out, since projects ship such a manifest without serving it, and the server never calls it.
	Declared bool
}

// Address is where conversion is served.
type Address struct {
	URL string
	CA  []byte
}

// Placeholder stands for the operator's address in a blueprint and in a snapshot, which belong to no one run.
var Placeholder = Address{URL: "https://steadyenv.invalid/convert"}

// Converts reports whether the CRD's conversion goes to the address.
func (a Address) Converts(crd *crdstate.CRD) bool {
	return crdstate.Converts(crd) && ptr.Deref(crd.Spec.Conversion.Webhook.ClientConfig.URL, "") == a.URL
}

func (a Address) clientConfig() *apiextensionsv1.WebhookClientConfig {
	return &apiextensionsv1.WebhookClientConfig{URL: &a.URL, CABundle: a.CA}
}

// Move returns a shallow copy of the CRD whose conversion goes to another address, if it went to from.
func Move(crd *crdstate.CRD, from, to Address) *crdstate.CRD {
	moved := *crd
	if from.Converts(crd) {
		moved.Spec.Conversion = crd.Spec.Conversion.DeepCopy()
		moved.Spec.Conversion.Webhook.ClientConfig = to.clientConfig()
	}
	return &moved
}

// Fill returns the CRDs with the address in place of the [Placeholder].
func (a Address) Fill(crds blueprint.CRDs) (filled blueprint.CRDs) {
	for _, crd := range crds {
		filled = append(filled, crdinstall.CRD{Object: Move(crd.Object, Placeholder, a), Origin: crd.Origin})
	}
	return filled
}

// off is a Service that no cluster has. The server refuses whatever needs it, with an error that quotes its path.
var off = apiextensionsv1.ServiceReference{
	Namespace: "steadyenv", Name: "conversion-is-off", Port: ptr.To[int32](443),
	Path: ptr.To("/use-the-storage-version/or-add-all-versions-to-the-scheme/or-set-declaredconversion-if-a-binary-converts"),
}

// OffHost is in the server's error for a request that needs a conversion which is off.
const OffHost = "conversion-is-off.steadyenv.svc"

// IsOff reports whether the CRD asks for a conversion that nobody is going to serve. Only its storage version can then be used.
func IsOff(crd *crdstate.CRD) bool {
	return crdstate.Converts(crd) && reflect.DeepEqual(crd.Spec.Conversion.Webhook.ClientConfig.Service, &off)
}

// Lacks reports whether a version of the CRD cannot be used because conversion is off.
func Lacks(crd *crdstate.CRD, version string) bool {
	stored, _ := apihelpers.GetCRDStorageVersion(crd) // the server accepts no CRD without one
	return IsOff(crd) && version != stored
}

func through(webhook *apiextensionsv1.WebhookClientConfig) *apiextensionsv1.CustomResourceConversion {
	return &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook:  &apiextensionsv1.WebhookConversion{ConversionReviewVersions: []string{"v1", "v1beta1"}, ClientConfig: webhook},
	}
}

// Apply points a CRD's conversion at the [Placeholder] if its types are convertible in the scheme. Otherwise, if the CRD asks
// for a webhook and its versions differ, it turns conversion off, or refuses if the suite's own types need it. Any other CRD
// gets none, and one warning names those whose versions differ.
func (r Rule) Apply(ctx context.Context, crds blueprint.CRDs) error {
	var lossy []string
	for _, crd := range crds {
		spec := &crd.Object.Spec
		if r.Scheme == nil || spec.PreserveUnknownFields {
			continue
		}
		convertible, why := Convertible(r.Scheme, schema.GroupKind{Group: spec.Group, Kind: spec.Names.Kind})
		asks, version := crdstate.Converts(crd.Object), r.unstoredVersion(crd.Object)
		switch {
		case convertible || r.Always || r.Declared && asks && len(spec.Versions) > 1:
			spec.Conversion = through(Placeholder.clientConfig())
		case !schemas.Differ(crd.Object):
			spec.Conversion = nil
		case !asks:
			spec.Conversion = nil
			lossy = append(lossy, fmt.Sprintf("%s (%s: %s)", crd.Object.Name, filepath.Base(crd.Origin), why))
		case version == "":
			spec.Conversion = through(&apiextensionsv1.WebhookClientConfig{Service: off.DeepCopy()})
		default:
			return fmt.Errorf("CRD %s (%s) needs a conversion webhook, and %s. Objects of its version %s would lose fields without it. Add all "+
				"of its versions to the scheme, or set DeclaredConversion if a binary converts, or give the Env a scheme without %[4]s",
				crd.Object.Name, crd.Origin, why, version)
		}
	}
	if len(lossy) > 0 {
		logs.Warn(ctx, "conversion is left off for CRDs whose manifests ask for none although their versions differ, "+
			"so the server drops fields as any cluster would: %s", kube.Enumerate(lossy))
	}
	return nil
}

// unstoredVersion returns a served version that the scheme has and that is not the stored one, or "".
func (r Rule) unstoredVersion(crd *crdstate.CRD) string {
	for _, v := range crd.Spec.Versions {
		known := r.Scheme.Recognizes(schema.GroupVersionKind{Group: crd.Spec.Group, Version: v.Name, Kind: crd.Spec.Names.Kind})
		if known && v.Served && !v.Storage {
			return v.Name
		}
	}
	return ""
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
