package search

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// queueOf returns a search that began an hour ago, and whose proposer has no more cases.
func queueOf(t *testing.T, names ...string) *search {
	s := &search{limited: t.Context(), began: time.Now().Add(-time.Hour), listed: sets.New[string](), proposedAll: true}
	for _, name := range names {
		s.list(plan.Case{Name: name})
	}
	return s
}

func TestOnlyASearchWithAFindingEndsWhenItHasHadEnoughTime(t *testing.T) {
	g, s := NewWithT(t), queueOf(t, "first", "second", "third")
	s.EnoughAfter = time.Minute
	g.Expect(s.take(t.Context(), nil, true)).To(HaveField("Name", "first"))
	s.announced.Store("a finding", nil)
	g.Expect(s.take(t.Context(), nil, true)).To(BeNil())
	s.EnoughAfter = 2 * time.Hour
	g.Expect(s.take(t.Context(), nil, true)).To(HaveField("Name", "second"))
}

func TestOnlyALabThatWouldWaitTakesACaseAhead(t *testing.T) {
	g, s := NewWithT(t), queueOf(t, "listed")
	s.proposedAll, s.ahead = false, []plan.Case{{Name: "ahead"}}
	next := func(proposes bool) *entry {
		e, _ := s.nextEntry(t.Context(), proposes)
		return e
	}
	g.Expect(next(false)).To(HaveField("Name", "listed"))
	g.Expect(next(true)).To(BeNil())
	g.Expect(next(false)).To(HaveField("Name", "ahead"))
	g.Expect(s.listed.Has("ahead")).To(BeTrue(), "so that its batch does not add it again")
}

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

	s := queueOf(t)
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
