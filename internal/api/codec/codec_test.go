package codec

import (
	"encoding/json"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
)

func FuzzMeta(f *testing.F) {
	f.Add("name", []byte("k8s\x00\x0a\x02"))
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		_, _ = Meta(data) // anything may arrive
		g, secret := NewWithT(t), &corev1.Secret{Data: map[string][]byte{"a": data}}
		secret.Kind, secret.Name = "Secret", string([]rune(name))
		asProtobuf, _ := Protobuf("v1", "Secret", secret)
		asJSON, _ := json.Marshal(secret)
		for _, encoded := range [][]byte{asProtobuf, asJSON} {
			g.Expect(Meta(encoded)).To(And(HaveField("Name", secret.Name), HaveField("Kind", "Secret")))
		}
	})
}
