package conversion

import (
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

func TestConversionIsNotTakenAwayFromAVersionThatTheSuiteUses(t *testing.T) {
	for version, want := range map[string]OmegaMatcher{"v1": Succeed(), "v2": MatchError(MatchRegexp("kettle.yaml.*version v2 would lose fields"))} {
		crd := testkit.CRD("example.com", "Kettle", "v1", "v2")
		crd.Spec.Versions[0].Storage, crd.Spec.Versions[1].Storage = true, false
		crd.Spec.Versions[1].Schema = &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Required: []string{"watts"}}}
		crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{
			Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{ClientConfig: Address{URL: "https://example.com"}.clientConfig()},
		}
		scheme := runtime.NewScheme()
		scheme.AddKnownTypeWithName(schema.GroupVersionKind{Group: "example.com", Version: version, Kind: "Kettle"}, &metav1.PartialObjectMetadata{})
		err := Rule{Scheme: scheme}.Apply(logr.NewContext(t.Context(), logr.Discard()), blueprint.CRDs{{Object: crd, Origin: "kettle.yaml"}})
		NewWithT(t).Expect(err).To(want, version)
	}
}

func TestDeclaredConversion(t *testing.T) {
	declare := func(crd *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
		crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{
			Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{ClientConfig: Address{URL: "https://example.com"}.clientConfig()},
		}
		return crd
	}
	for crd, want := range map[*apiextensionsv1.CustomResourceDefinition]bool{
		declare(testkit.CRD("example.com", "Asking", "v1", "v2")): true,
		declare(testkit.CRD("example.com", "Single", "v1")):       false,
		testkit.CRD("example.com", "Silent", "v1", "v2"):          false,
	} {
		g := NewWithT(t)
		g.Expect(Rule{Scheme: runtime.NewScheme(), Declared: true}.Apply(t.Context(), blueprint.CRDs{{Object: crd}})).To(Succeed())
		g.Expect(Placeholder.Converts(crd)).To(Equal(want), crd.Name)
	}
}
