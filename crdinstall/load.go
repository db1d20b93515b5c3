package crdinstall

import (
	"context"
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// CRD is a definition that is ready to install.
type CRD struct {
	// Object is the definition, without what a server has added to it.
	Object *apiextensionsv1.CustomResourceDefinition
	Origin string // where it was read, for messages
}

// Load reads the sources in order, and a directory's files by name. CRDs of one
// name must have the same spec, and the last given stands for them all.
// A file may be up to 64 MiB.
func Load(ctx context.Context, sources ...Source) ([]CRD, error) {
	var crds []CRD
	position := map[string]int{}
	for _, source := range sources {
		found, err := loadSource(ctx, source, false)
		if err != nil {
			return nil, err
		}
		for _, crd := range found {
			i, duplicate := position[crd.Object.Name]
			if !duplicate {
				position[crd.Object.Name] = len(crds)
				crds = append(crds, crd)
				continue
			}
			if !equality.Semantic.DeepEqual(defaulted(crds[i].Object).Spec, defaulted(crd.Object).Spec) {
				return nil, fmt.Errorf("CRD %s differs between %s and %s; name only one of the files, or leave it out of one source with crdinstall.Without",
					crd.Object.Name, crds[i].Origin, crd.Origin)
			}
			crds[i] = crd
		}
	}
	return crds, nil
}

// defaulted returns a copy of a CRD as the server would store it.
func defaulted(crd *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
	crd = crd.DeepCopy()
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(crd)
	return crd
}
