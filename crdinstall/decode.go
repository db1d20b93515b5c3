package crdinstall

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/api/schemas"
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
	crds := make([]CRD, len(objects))
	for i := range objects {
		crds[i], err = ready(&objects[i], file.Name)
		if err == nil && !schemas.PackedAllowed(ctx) {
			crds[i].Object, err = schemas.Unpack(crds[i].Object)
		}
		if err != nil {
			return nil, err
		}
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
		// Only these fields are searched, since a description in the schema may well mention a template.
		head, _ := json.Marshal([]any{crd.Spec.Group, crd.Spec.Names, crd.Spec.Scope, crd.Spec.Conversion}) // they were decoded from JSON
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

// ready cleans a CRD, and checks that it has the fields without which it cannot be installed. An error names the origin.
func ready(crd *apiextensionsv1.CustomResourceDefinition, origin string) (CRD, error) {
	has := map[string]bool{
		"metadata.name": crd.Name != "", "spec.group": crd.Spec.Group != "", "spec.versions": len(crd.Spec.Versions) > 0,
		"spec.names.kind": crd.Spec.Names.Kind != "", "spec.names.plural": crd.Spec.Names.Plural != "",
	}
	if missing := slices.DeleteFunc(slices.Sorted(maps.Keys(has)), func(field string) bool { return has[field] }); len(missing) > 0 {
		return CRD{}, fmt.Errorf("%s: CRD %q lacks %s", origin, crd.Name, strings.Join(missing, ", "))
	}
	return CRD{Object: clean(crd), Origin: origin}, nil
}
