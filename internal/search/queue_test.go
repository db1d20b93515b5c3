package search

import (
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
