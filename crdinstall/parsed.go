package crdinstall

import (
	"context"
	"crypto/sha256"
	"fmt"
	"reflect"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/steadyenv/steadyenv/internal/api/schemas"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/cache"
)

// Below this size, the cache would save hardly a millisecond.
const cacheFrom = 4 << 10

// decodeCached keeps what large files decode to in the cache, as protobuf, and returns such CRDs with their schemas packed.
// The cache only saves time, so none of its errors is one of ours.
func decodeCached(ctx context.Context, data []byte) (crds []apiextensionsv1.CustomResourceDefinition, warnings []string, err error) {
	s, _ := settings.From(ctx)
	store := cache.Open(s)
	if store == nil || len(data) < cacheFrom {
		return decode(data)
	}
	// Releases that do not know packed schemas share the cache, and must not find these entries.
	key := cache.Key("packed", knownFields(), fmt.Sprintf("%x", sha256.Sum256(data)))
	var list apiextensionsv1.CustomResourceDefinitionList
	if body, err := store.Get(cache.ParsedCRDs, key); err == nil && list.Unmarshal(body) == nil {
		return list.Items, nil, nil
	}
	// A file with warnings is not cached, since they must be given each time.
	list.Items, warnings, err = decode(data)
	if err != nil || len(list.Items) == 0 || len(warnings) > 0 {
		return list.Items, warnings, err
	}
	for i := range list.Items {
		if err := schemas.Pack(&list.Items[i]); err != nil {
			return nil, nil, err
		}
	}
	if body, err := list.Marshal(); err == nil {
		_ = store.Put(cache.Head{Kind: cache.ParsedCRDs, Key: key, Summary: list.Items[0].Name}, body)
	}
	return list.Items, nil, nil
}

// knownFields describes this build's CRD type. A program with an older
// Kubernetes library drops fields that a newer one must not lose.
var knownFields = sync.OnceValue(func() string {
	var fields strings.Builder
	seen := map[reflect.Type]bool{}
	var walk func(reflect.Type)
	walk = func(t reflect.Type) {
		if seen[t] {
			return
		}
		seen[t] = true
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			walk(t.Elem())
		case reflect.Struct:
			for i := range t.NumField() {
				fields.WriteString(string(t.Field(i).Tag))
				walk(t.Field(i).Type)
			}
		}
	}
	walk(reflect.TypeFor[apiextensionsv1.CustomResourceDefinitionSpec]())
	return fields.String()
})
