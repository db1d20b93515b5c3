package schemas_test

import (
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/steadyenv/steadyenv/internal/api/schemas"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

func TestAPackedCRDComparesAndUnpacksAsTheWholeOne(t *testing.T) {
	g, verdicts := NewWithT(t), map[bool]int{}
	for seed := range uint64(300) {
		random, whole := rand.New(rand.NewPCG(seed, 0)), testkit.CRD("example.com", "Apple", "v1", "v2", "v3")
		for i, version := range whole.Spec.Versions {
			switch fields := version.Schema.OpenAPIV3Schema.Properties; random.IntN(6) {
			case 0:
				fields["colour"] = apiextensionsv1.JSONSchemaProps{Type: "string"}
			case 1:
				fields["colour"] = apiextensionsv1.JSONSchemaProps{Type: "string", Description: version.Name}
			case 2:
				whole.Spec.Versions[i].Schema = nil
			}
			whole.Spec.Versions[i].Served = random.IntN(4) > 0
		}
		packed := whole.DeepCopy()
		g.Expect(schemas.Pack(packed)).To(Succeed())
		before := packed.DeepCopy()

		g.Expect(schemas.Differ(packed)).To(Equal(schemas.Differ(whole)), "seed %d", seed)
		g.Expect(schemas.Unpack(packed)).To(Equal(whole), "seed %d", seed)
		g.Expect(packed).To(Equal(before), "seed %d: unpacking leaves its argument alone", seed)
		verdicts[schemas.Differ(whole)]++
	}
	g.Expect(verdicts).To(HaveLen(2))
}
