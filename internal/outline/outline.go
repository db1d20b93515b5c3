// Package outline makes large CRDs cheaper to install on a server of ours.
//
// The server stores a new CRD four times on its way to being usable, and each
// time decodes, validates, copies and encodes the whole schema. So an outline
// without schemas goes that way first, and one update then adds the schemas
// under the same validation. The result is the same object.
package outline

import (
	"bytes"
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/steadyenv/steadyenv/internal/crdstate"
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

// Uncount takes back an installed outline's generation, so that the whole CRD has generation 1.
func Uncount(ctx context.Context, etcd *clientv3.Client, prefix, name string) error {
	key := prefix + crdstate.Keys + name
	for {
		got, err := etcd.Get(ctx, key)
		if err != nil {
			return err
		}
		if len(got.Kvs) == 0 {
			return fmt.Errorf("etcd has no key %s", key)
		}
		value := bytes.Replace(got.Kvs[0].Value, []byte(`"generation":1,`), nil, 1)
		done, err := etcd.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", got.Kvs[0].ModRevision)).
			Then(clientv3.OpPut(key, string(value))).Commit()
		if err != nil || done.Succeeded {
			return err
		}
	}
}
