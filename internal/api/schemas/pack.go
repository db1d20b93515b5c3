// Package schemas compares the schemas of a CRD's versions, and packs them, so that only those who need them have to decode them.
//
// Decoding the schemas of large CRDs takes longer than all the rest of a start from a kept cluster. A packed CRD has all its other
// fields, and in place of each schema a small one that carries it as protobuf. It can be hashed, and given to [Differ], but not installed.
package schemas

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
)

// packedType is the type of a schema that carries another. Its description has that schema as protobuf, and its ID is equal for
// the versions of one CRD that have the same shape.
const packedType = "packed by steadyenv"

// Pack packs the schemas of a CRD in place.
func Pack(crd *crdstate.CRD) error {
	var earlier []*props
	for _, v := range crd.Spec.Versions {
		if v.Schema == nil || v.Schema.OpenAPIV3Schema == nil {
			continue
		}
		whole := v.Schema.OpenAPIV3Schema
		data, err := whole.Marshal()
		if err != nil {
			return err
		}
		earlier = append(earlier, whole)
		shape := slices.IndexFunc(earlier, func(other *props) bool { return sameShape(other, whole) })
		v.Schema.OpenAPIV3Schema = &props{Type: packedType, ID: strconv.Itoa(shape), Description: string(data)}
	}
	return nil
}

// Unpack returns a shallow copy of a CRD in which no schema is packed.
func Unpack(crd *crdstate.CRD) (*crdstate.CRD, error) {
	unpacked := *crd
	unpacked.Spec.Versions = slices.Clone(crd.Spec.Versions)
	for i, v := range crd.Spec.Versions {
		if v.Schema == nil || v.Schema.OpenAPIV3Schema == nil || v.Schema.OpenAPIV3Schema.Type != packedType {
			continue
		}
		whole := &props{}
		if err := whole.Unmarshal([]byte(v.Schema.OpenAPIV3Schema.Description)); err != nil {
			return nil, fmt.Errorf("decoding the cached schema of CRD %s: %w", crd.Name, err)
		}
		unpacked.Spec.Versions[i].Schema = &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: whole}
	}
	return &unpacked, nil
}

type allowedKey struct{}

// AllowPacked returns a context in which crdinstall.Load leaves the CRDs from its cache packed.
func AllowPacked(ctx context.Context) context.Context {
	return context.WithValue(ctx, allowedKey{}, true)
}

// PackedAllowed reports whether ctx comes from [AllowPacked].
func PackedAllowed(ctx context.Context) bool { return ctx.Value(allowedKey{}) != nil }
