package search

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/search/plan"
)

func TestWhatScreensLeadToKeepsNoOtherCaseWaiting(t *testing.T) {
	sample := func(kind string) *plan.Sample {
		return &plan.Sample{Name: kind, Cost: 1, Worth: 1, Object: plan.Object{Content: map[string]any{"kind": kind}}}
	}
	kiosk, stall := sample("Kiosk"), sample("Stall")
	change := func(s *plan.Sample, name string) plan.Case {
		return plan.Case{Name: name, Sample: s, Edits: make([]plan.Edit, 1)}
	}
	sweep := plan.Case{Name: "sweep", Sample: kiosk, Parts: []plan.Case{change(kiosk, "a"), change(kiosk, "b")}}
	late, urgent := change(kiosk, "late"), change(kiosk, "urgent")
	late.Promise, urgent.Promise = plan.LowPromise, plan.HighPromise

	s := &search{listed: sets.New[string](), proposedAll: true}
	for _, c := range []plan.Case{sweep, change(kiosk, "c"), {Name: "delete", Sample: kiosk}, change(stall, "other")} {
		s.list(c)
	}
	var order []string
	for e, _ := s.nextEntry(t.Context(), true); e != nil; e, _ = s.nextEntry(t.Context(), true) {
		if order = append(order, e.Name); len(e.Parts) > 0 {
			s.followScreen(e, append([]plan.Case{late, urgent}, e.Parts...))
		}
	}
	NewWithT(t).Expect(strings.Join(order, " ")).To(Equal("sweep urgent delete other a b c late"))
}
