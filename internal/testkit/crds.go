// Package testkit has what this project's tests, benchmarks and demo share.
package testkit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
)

type props = apiextensionsv1.JSONSchemaProps

// CRD returns a small namespaced CRD whose spec takes anything. The first
// version is stored; with none given it is v1.
func CRD(group, kind string, versions ...string) *crdstate.CRD {
	if len(versions) == 0 {
		versions = []string{"v1"}
	}
	plural := strings.ToLower(kind) + "s"
	crd := &crdstate.CRD{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group, Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
		},
	}
	for i, version := range versions {
		crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: version, Served: true, Storage: i == 0,
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &props{
				Type:       "object",
				Properties: map[string]props{"spec": {Type: "object", XPreserveUnknownFields: ptr.To(true)}},
			}},
		})
	}
	return crd
}

// HugeCRD returns a CRD the size of Ray's: two versions of 5,000 schema nodes,
// about 1 MB of YAML.
func HugeCRD(group, kind string) *crdstate.CRD {
	crd := CRD(group, kind, "v1", "v1alpha1")
	for _, v := range crd.Spec.Versions {
		v.Schema.OpenAPIV3Schema.Properties["template"] = tree(8, 4)
	}
	return crd
}

func tree(width, depth int) props {
	if depth == 0 {
		return props{Type: "string"}
	}
	node := props{Type: "object", Properties: map[string]props{}}
	for i := range width {
		node.Properties[fmt.Sprintf("field%dAtDepth%d", i, depth)] = tree(width, depth-1)
	}
	if depth%2 == 1 {
		return props{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &node}}
	}
	return node
}

// Object returns an object of the CRD's kind with an empty spec.
func Object(crd *crdstate.CRD, namespace, name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{}}}
	obj.SetGroupVersionKind(schema.GroupVersionKind{Group: crd.Spec.Group, Version: crdstate.Resource(crd).Version, Kind: crd.Spec.Names.Kind})
	obj.SetName(name)
	if crd.Spec.Scope == apiextensionsv1.NamespaceScoped {
		obj.SetNamespace(namespace)
	}
	return obj
}

// CreateAny creates an object of the first kind whose schema accepts an empty one.
func CreateAny(ctx context.Context, c client.Client, crds []*crdstate.CRD) (*crdstate.CRD, error) {
	errs := []error{errors.New("no CRD accepts an empty object")}
	for _, crd := range crds {
		obj := Object(crd, metav1.NamespaceDefault, "first")
		err := c.Create(ctx, obj)
		if err == nil {
			return crd, nil
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(errs...)
}

// WriteCRDs writes a YAML file for each CRD into dir.
func WriteCRDs(dir string, crds ...*crdstate.CRD) error {
	for _, crd := range crds {
		text, err := yaml.Marshal(crd)
		if err := errors.Join(err, os.WriteFile(filepath.Join(dir, crd.Name+".yaml"), text, 0o600)); err != nil {
			return err
		}
	}
	return nil
}

// Paths returns the directories with CRDs that a Makefile's CRDS names: each
// word, or where that has no manifest, its subdirectories. With no words it
// writes four huge CRDs and eleven small ones into scratch.
func Paths(words, scratch string) ([]string, error) {
	if strings.TrimSpace(words) == "" {
		var crds []*crdstate.CRD
		for i := range 15 {
			if i < 4 {
				crds = append(crds, HugeCRD("huge.steadyenv.io", fmt.Sprintf("Huge%c", 'A'+i)))
			} else {
				crds = append(crds, CRD("small.steadyenv.io", fmt.Sprintf("Small%c", 'A'+i)))
			}
		}
		return []string{scratch}, WriteCRDs(scratch, crds...)
	}
	given := strings.FieldsFunc(words, func(r rune) bool { return r == ' ' || r == ',' })
	if _, err := os.Stat(words); err == nil {
		given = []string{words}
	}
	var paths []string
	for _, path := range given {
		paths = append(paths, withManifests(path)...)
	}
	return paths, nil
}

func withManifests(path string) (paths []string) {
	if files, err := manifest.InPath(path); err != nil || len(files) > 0 {
		return []string{path}
	}
	entries, _ := os.ReadDir(path) // InPath has read it
	for _, entry := range entries {
		sub := filepath.Join(path, entry.Name())
		if files, _ := manifest.InPath(sub); entry.IsDir() && len(files) > 0 {
			paths = append(paths, sub)
		}
	}
	if len(paths) == 0 {
		return []string{path} // for the loader to refuse
	}
	return paths
}
