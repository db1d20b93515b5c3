package plan

import (
	"fmt"
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/vary"
)

func TestABundleKeepsEachOfItsEdits(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 2))
	s := &Sample{Name: "Kiosk a", Object: Object{Content: map[string]any{"kind": "Kiosk", "spec": map[string]any{"a": map[string]any{"a": "old"}}}}}
	for range 50 {
		var parts []Case
		for i := range 12 {
			patch := []string{"null", "1", "[1]", "[2]", `"text"`}[random.IntN(5)]
			for range 1 + random.IntN(2) {
				patch = fmt.Sprintf(`{"%c":%s}`, 'a'+random.IntN(4), patch)
			}
			parts = append(parts, s.Varied(Edit{Change: vary.Change{Name: fmt.Sprint("edit ", i)}, Patch: []byte(`{"spec":` + patch + "}")}))
		}
		screens, edits := Bundles(parts), 0
		for _, screen := range screens {
			together := s.Object.With(screen.Edits...)
			for _, edit := range screen.Edits {
				edits++
				g.Expect(together.With(edit)).To(Equal(together), "%s has lost %s", screen.Name, edit.Patch)
			}
		}
		g.Expect(edits).To(Equal(len(parts)))
		g.Expect(len(screens)).To(BeNumerically("<", len(parts)))
	}
}
