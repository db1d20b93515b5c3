package crdinstall

import (
	"context"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/steadyenv/steadyenv/internal/base/logs"
)

// CRD is a definition that is ready to install.
type CRD struct {
	// Object is the definition, without what a server has added to it.
	Object *apiextensionsv1.CustomResourceDefinition
	Origin string // where it was read, for messages
}

// Load reads the sources in order, and a directory's files by name. Of several
// CRDs with one name the last given wins, with a warning if they differ.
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
			} else if !same(crds[i].Object, crd.Object) {
				logs.Warn(ctx, "CRD %s differs between %s and %s; using the one from %[3]s", crd.Object.Name, crds[i].Origin, crd.Origin)
				crds[i] = crd
			}
		}
	}
	return crds, nil
}

// same compares CRDs as the server would store them.
func same(a, b *apiextensionsv1.CustomResourceDefinition) bool {
	a, b = a.DeepCopy(), b.DeepCopy()
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(a)
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(b)
	return equality.Semantic.DeepEqual(a, b)
}
