package codec

import (
	"encoding/json"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
)

func FuzzMeta(f *testing.F) {
	f.Add("name", []byte("k8s\x00\x0a\x02"))
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		_, _ = Meta(data) // anything may arrive
		g, secret := NewWithT(t), &corev1.Secret{Data: map[string][]byte{"a": data}}
		secret.APIVersion, secret.Kind, secret.Name = "v1", "Secret", string([]rune(name))
		asProtobuf, _ := Protobuf("v1", "Secret", secret)
		asJSON, _ := json.Marshal(secret)
		asCBOR, _ := direct.Marshal(secret)
		for _, encoded := range [][]byte{asProtobuf, asJSON, append([]byte("\xd9\xd9\xf7"), asCBOR...)} {
			g.Expect(Meta(encoded)).To(And(HaveField("Name", secret.Name), HaveField("Kind", "Secret")))
		}
	})
}
