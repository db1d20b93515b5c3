package crdinstall

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
)

var crdType = metav1.TypeMeta{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"}

var crdKind = manifest.Kind{GroupVersionKind: crdType.GroupVersionKind(), Fragment: fragment}

func readFile(ctx context.Context, file manifest.File) ([]CRD, error) {
	data, err := file.Read(ctx)
	if err != nil {
		return nil, err
	}
	objects, warnings, err := decodeCached(ctx, data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	file.Warn(ctx, warnings)
	var crds []CRD
	for i := range objects {
		crd := clean(&objects[i])
		if err := checkComplete(crd); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name, err)
		}
		crds = append(crds, CRD{Object: crd, Origin: file.Name})
	}
	return crds, nil
}

func decode(data []byte) (crds []apiextensionsv1.CustomResourceDefinition, warnings []string, err error) {
	objects, warnings, err := manifest.Select(data, crdKind)
	if err != nil {
		return nil, nil, err
	}
	for _, object := range objects {
		var crd apiextensionsv1.CustomResourceDefinition
		if err := object.Into(&crd); err != nil {
			return nil, nil, object.Invalid(err)
		}
		// Descriptions may mention templates.
		head, err := json.Marshal([]any{crd.Spec.Group, crd.Spec.Names, crd.Spec.Scope, crd.Spec.Conversion})
		if err != nil {
			return nil, nil, err
		}
		if manifest.HasTemplate(head) {
			return nil, nil, manifest.ErrTemplate
		}
		crds = append(crds, *clean(&crd))
	}
	return crds, warnings, nil
}

// clean drops what a server or kubectl has added to crd.
func clean(crd *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
	crd.TypeMeta, crd.ObjectMeta, crd.Status = crdType, manifest.Cleaned(crd.ObjectMeta), apiextensionsv1.CustomResourceDefinitionStatus{}
	crd.Namespace = ""
	return crd
}

// fragment says what a CRD is if it was never meant to be whole. For one that
// is whole, or was cut short, it returns "".
func fragment(object manifest.Object) string {
	var crd struct {
		Spec struct {
			Group      string
			Names      struct{ Kind string }
			Versions   []struct{}
			Conversion any
		}
	}
	_ = json.Unmarshal(object.JSON, &crd) // what is invalid is reported when it is decoded whole
	switch spec, meta := crd.Spec, object.Meta; {
	case spec.Group != "":
		return ""
	case meta.Name == "" || strings.HasSuffix(meta.Name, "."):
		return "controller-gen's stub for a Go package with no API group"
	case spec.Names.Kind == "" && len(spec.Versions) == 0 && (spec.Conversion != nil || len(meta.Annotations)+len(meta.Labels) > 0):
		return manifest.Patch
	}
	return ""
}

func checkComplete(crd *apiextensionsv1.CustomResourceDefinition) error {
	var missing []string
	need := func(field string, present bool) {
		if !present {
			missing = append(missing, field)
		}
	}
	need("metadata.name", crd.Name != "")
	need("spec.group", crd.Spec.Group != "")
	need("spec.names.kind", crd.Spec.Names.Kind != "")
	need("spec.names.plural", crd.Spec.Names.Plural != "")
	need("spec.versions", len(crd.Spec.Versions) > 0)
	if len(missing) > 0 {
		return fmt.Errorf("CRD %q lacks %s", crd.Name, strings.Join(missing, ", "))
	}
	return nil
}
