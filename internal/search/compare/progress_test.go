package compare

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

func TestAValueThatKeepsComingBackIsNoProgress(t *testing.T) {
	change := func(from, to int) *history.Change {
		const object = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"n":"%d"}}`
		return &history.Change{Object: history.Object{Resource: "configmaps", Name: "a"}, Before: fmt.Appendf(nil, object, from), After: fmt.Appendf(nil, object, to)}
	}
	g, circling, counting := NewWithT(t), NewProgress(nil), NewProgress(nil)
	for round := range 10 {
		g.Expect(circling.Made([]*history.Change{change(0, 1), change(1, 0)})).To(Equal(round < mostReturns), "round %d", round)
		g.Expect(counting.Made([]*history.Change{change(round, round+1)})).To(BeTrue(), "round %d", round)
	}
	g.Expect(circling.Masks).To(BeEmpty(), "the field is still compared")
}
