package blueprint

import (
	"encoding/json"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

func TestABlueprintSurvivesAFile(t *testing.T) {
	g := NewWithT(t)
	want := Blueprint{
		Name: "a", CRDs: []CRD{{testkit.CRD("example.com", "Thing"), "thing.yaml", ByOperator}}, CRDTimeout: time.Second,
		Webhooks: Webhooks{Mutating: []*admissionv1.MutatingWebhookConfiguration{{ObjectMeta: metav1.ObjectMeta{Name: "hooks"}}}},
		Servers:  Servers{Binaries: binaries.Set{Etcd: binaries.Binary{Path: "/etcd"}}, Controllers: []string{"a"}, PrivateEtcd: true},
	}
	text, err := json.Marshal(want)
	g.Expect(err).To(Succeed())
	var got Blueprint
	g.Expect(json.Unmarshal(text, &got)).To(Succeed())
	g.Expect(got).To(Equal(want))
	g.Expect([]bool{got.Webhooks.Has("hooks"), got.Webhooks.Has("other")}).To(Equal([]bool{true, false}))
}
