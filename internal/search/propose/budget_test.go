package propose

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

func TestACostlySampleKeepsTheOtherLabsBusyWithItsEssentialCases(t *testing.T) {
	ofKind := func(kind string) plan.Sample {
		return plan.Sample{Name: kind, Object: plan.Object{Content: map[string]any{"kind": kind}}, Cost: 5}
	}
	a := &Audit{Screens: true, Sources: []Source{{Sample: ofKind("Stall")}, {Sample: ofKind("Cart")}}}
	s := &subject{Sample: &a.Sources[0].Sample}
	s.plain.Run, a.subjects = played.New(nil), []*subject{s}
	s.later = []plan.Case{s.Varied(plan.Edit{Change: vary.Change{Name: "raise spec.size"}}), s.Case("deletion", "delete", s.Creating().Then(s.Deleting()))}
	NewWithT(t).Expect(a.ahead(Bench{})).To(ConsistOf(HaveField("Name", "Stall: delete")))
}
