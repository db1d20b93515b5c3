package locked

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestRemovingAnItemLeavesItsEquals(t *testing.T) {
	g := NewWithT(t)
	var l List[string]
	removeFirst := l.Add("a")
	l.Add("b")
	removeLast := l.Add("a")
	removeFirst()
	removeFirst()
	g.Expect(l.All()).To(Equal([]string{"b", "a"}))
	g.Expect(l.Cut(5)).To(BeEmpty())
	g.Expect(l.Cut(1)).To(Equal([]string{"a"}))
	removeLast()
	g.Expect(l.All()).To(Equal([]string{"b"}))
}
