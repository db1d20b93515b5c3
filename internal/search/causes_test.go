package search

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// staleField returns a finding about a field of a kind's child. Those of one kind have one cause.
func staleField(kind, field, line string) *finding {
	f := &finding{Sighting: &confirm.Sighting{}}
	f.Rule, f.Cause, f.Field, f.Source = rules.ChangeIgnored, kind, field, line
	f.Evidence = &evidence.Evidence{Case: plan.Case{Sample: &plan.Sample{Object: plan.Object{Content: map[string]any{"kind": kind}}}}}
	return f
}

func TestSharedCodeJoinsTwoCausesInAnyOrder(t *testing.T) {
	g := NewWithT(t)
	other, stall, kiosk := staleField("Stall", "labels", "sign.go:1"), staleField("Stall", "annotations", "sign.go:1"), staleField("Kiosk", "annotations", "sign.go:1")
	for _, all := range [][]*finding{{other, stall, kiosk}, {other, kiosk, stall}, {kiosk, other, stall}} {
		g.Expect(byCause(all)).To(HaveLen(1))
	}
	g.Expect(byCause([]*finding{other, staleField("Kiosk", "annotations", "roof.go:1"), stall})).To(HaveLen(2))
}
