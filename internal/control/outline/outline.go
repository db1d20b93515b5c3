// Package outline makes large CRDs cheaper to install on a server of ours.
//
// The server stores a new CRD four times on its way to being usable, and each
// time decodes, validates, copies and encodes the whole schema. So an outline
// without schemas goes that way first, and one update then adds the schemas
// under the same validation. The result is the same object.
package outline

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// Below this size as protobuf, the extra request costs more than it saves.
const largeFrom = 64 << 10

// Of returns the outline of a large CRD, or nil for a small one. It serves no
// version, so no request can build a handler from it.
func Of(crd *crdstate.CRD) *crdstate.CRD {
	if crd.Size() < largeFrom {
		return nil
	}
	outline := *crd
	outline.Spec.Versions = nil
	for _, v := range crd.Spec.Versions {
		outline.Spec.Versions = append(outline.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: v.Name, Storage: v.Storage,
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}},
		})
	}
	return &outline
}

// ClearGeneration removes an installed outline's generation, so that the whole CRD gets generation 1.
func ClearGeneration(ctx context.Context, etcd *store.Store, name string) error {
	for {
		r, err := etcd.Get(ctx, store.CRDs+store.Key(name))
		if r == nil {
			return cmp.Or(err, fmt.Errorf("etcd has no CRD %s", name))
		}
		r.Value = bytes.Replace(r.Value, []byte(`"generation":1,`), nil, 1)
		if replaced, err := etcd.Replace(ctx, *r); err != nil || replaced {
			return err
		}
	}
}
