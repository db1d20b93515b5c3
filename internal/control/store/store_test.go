package store

import (
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

func TestKeys(t *testing.T) {
	g := NewWithT(t)
	for resource, want := range map[string]Key{
		"configmaps": "configmaps/n/a", "services": "services/specs/n/a", "endpoints": "services/endpoints/n/a", "nodes": "minions/n/a",
		"deployments.apps": "deployments/n/a", "events.events.k8s.io": "events/n/a", "widgets.example.com": "example.com/widgets/n/a",
		"gateways.gateway.networking.k8s.io": "gateway.networking.k8s.io/gateways/n/a", "nodes.example.com": "example.com/nodes/n/a",
		"customresourcedefinitions.apiextensions.k8s.io": CRDs + "n/a",
	} {
		gr := schema.ParseGroupResource(resource)
		g.Expect(KeyOf(gr, "n", "a")).To(Equal(want))
		g.Expect(want.Dir()).To(Equal(Dir(gr)))
	}
}

// A feed that calls its answer complete has every change, however much it has had to forget.
func TestFeedKnowsWhatItHasForgotten(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 0))
	f, large := &Feed{byDir: map[Key]*dirChanges{}}, make([]byte, feedBytes/20)
	var pods []Revision
	incomplete := 0
	for revision := history.Revision(1); revision <= 500; revision++ {
		key := []Key{"pods/n/a", "secrets/n/a"}[random.IntN(2)]
		if f.remember(Change{Key: key, Revision: revision, After: large}); key.In("pods/") {
			pods = append(pods, revision)
		}
		if len(pods) == 0 {
			continue
		}
		i := max(0, len(pods)-1-random.IntN(20))
		changes := 0
		_, complete := f.Any("pods/", pods[i], func(Change) bool {
			changes++
			return false
		})
		g.Expect(complete).To(Equal(changes == len(pods)-1-i))
		if !complete {
			incomplete++
		}
	}
	g.Expect(incomplete).To(BeNumerically("~", 250, 200))
	g.Expect(f.bytes).To(BeNumerically("<=", feedBytes))
}
