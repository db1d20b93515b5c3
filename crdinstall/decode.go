package crdinstall

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/logs"
	"github.com/steadyenv/steadyenv/internal/manifest"
)

var crdType = metav1.TypeMeta{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"}

func readFile(ctx context.Context, file manifest.File) ([]CRD, error) {
	data, err := file.Read()
	if err != nil {
		return nil, err
	}
	objects, err := decodeCached(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	var crds []CRD
	for i := range objects {
		crd := clean(&objects[i])
		if isPatch(crd) {
			logs.Warn(ctx, "%s: passing over what looks like a kustomize patch for %s", file.Name, crd.Name)
			continue
		}
		if err := checkComplete(crd); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name, err)
		}
		crds = append(crds, CRD{Object: crd, Origin: file.Name})
	}
	return crds, nil
}

func decode(data []byte) ([]apiextensionsv1.CustomResourceDefinition, error) {
	objects, err := manifest.Parse(data)
	if err != nil {
		return nil, err
	}
	var crds []apiextensionsv1.CustomResourceDefinition
	for _, object := range objects {
		if object.Kind != crdType.Kind {
			continue
		}
		if object.APIVersion != crdType.APIVersion {
			return nil, fmt.Errorf("a CRD has apiVersion %q; since Kubernetes 1.22 only %s is served, so regenerate it",
				object.APIVersion, crdType.APIVersion)
		}
		var crd apiextensionsv1.CustomResourceDefinition
		if err := object.Into(&crd); err != nil {
			if manifest.HasTemplate(object.JSON) {
				err = fmt.Errorf("%w (%w)", manifest.ErrTemplate, err)
			}
			return nil, fmt.Errorf("not a valid CRD: %w", err)
		}
		// Quoted templates are valid YAML. Descriptions may mention templates.
		head, err := json.Marshal([]any{clean(&crd).ObjectMeta, crd.Spec.Group, crd.Spec.Names, crd.Spec.Scope, crd.Spec.Conversion})
		if err != nil {
			return nil, err
		}
		if manifest.HasTemplate(head) {
			return nil, manifest.ErrTemplate
		}
		crds = append(crds, crd)
	}
	return crds, nil
}

// clean drops what a server or kubectl has added to crd.
func clean(crd *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
	delete(crd.Annotations, corev1.LastAppliedConfigAnnotation)
	if len(crd.Annotations) == 0 {
		crd.Annotations = nil
	}
	crd.TypeMeta = crdType
	crd.ObjectMeta = metav1.ObjectMeta{Name: crd.Name, Labels: crd.Labels, Annotations: crd.Annotations, Finalizers: crd.Finalizers}
	crd.Status = apiextensionsv1.CustomResourceDefinitionStatus{}
	return crd
}

// isPatch tells a fragment that adds something to a CRD from a CRD cut short.
func isPatch(crd *apiextensionsv1.CustomResourceDefinition) bool {
	spec := crd.Spec
	return crd.Name != "" && spec.Group == "" && spec.Names.Kind == "" && len(spec.Versions) == 0 &&
		(spec.Conversion != nil || len(crd.Annotations)+len(crd.Labels) > 0)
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
