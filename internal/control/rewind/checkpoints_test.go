package rewind

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

func TestCheckpointsComeOffInAnyOrder(t *testing.T) {
	for seed := range uint64(50) {
		var cs Checkpoints
		cs.Begin(Checkpoint{})
		random, model, removals := rand.New(rand.NewPCG(seed, 0)), []time.Duration{0}, []func(){nil}
		for i := range time.Duration(30) {
			if len(model) == 1 || random.IntN(2) == 0 {
				model, removals = append(model, i+1), append(removals, cs.Push(Checkpoint{Skipped: i + 1}))
			} else {
				n := 1 + random.IntN(len(model)-1)
				removals[n]()
				model, removals = slices.Delete(model, n, n+1), slices.Delete(removals, n, n+1)
			}
			NewWithT(t).Expect(cs.Top().Skipped).To(Equal(model[len(model)-1]), "seed %d", seed)
		}
	}
}

func TestPinnedObjects(t *testing.T) {
	g, at := NewWithT(t), func(r history.Revision) *saved { return &saved{taken: r} }
	var cs Checkpoints
	cs.Begin(Checkpoint{State: State{"namespaces/default": at(1), "roles/a/older": at(1), "roles/a/newer": at(9)}})
	cs.Pin(State{"namespaces/default": at(5), "namespaces/a": at(5), "roles/a/older": at(5), "roles/a/newer": at(5)})
	g.Expect(cs.Top().State).To(Equal(State{"namespaces/default": at(1), "namespaces/a": at(5), "roles/a/older": at(5), "roles/a/newer": at(9)}))
	cs.Clear()
	g.Expect(cs.Top().State).To(HaveLen(3))
}
