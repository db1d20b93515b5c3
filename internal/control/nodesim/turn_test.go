package nodesim

import (
	"net/url"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestTurnComesWhenOperatorsAreIdleOrHaveHadAFairTime(t *testing.T) {
	g, idle, now := NewWithT(t), false, time.Unix(1e9, 0)
	nodes := turn{operatorsIdle: func() bool { return idle }}
	after := func(d time.Duration) bool {
		now = now.Add(d)
		return nodes.hasCome(now)
	}
	g.Expect([]bool{after(0), after(fairTime / 2), after(fairTime / 2), after(fairTime / 2)}).To(Equal([]bool{false, false, true, true}))
	g.Expect(after(2*fairTime)).To(BeFalse(), "a later pod waits again")
	idle = true
	g.Expect(after(fairTime / 2)).To(BeTrue())
	idle = false
	g.Expect(after(fairTime/2)).To(BeFalse(), "new work gets its own time")
}

func TestExcerpt(t *testing.T) {
	for options, want := range map[string]string{
		"": "a\nb\nc", "tailLines=2": "b\nc", "tailLines=0": "", "tailLines=9&limitBytes=3": "a\nb", "tailLines=1&timestamps=true": "1970-01-01T00:00:01.000000000Z c",
	} {
		query, _ := url.ParseQuery(options)
		NewWithT(t).Expect(excerpt("a\nb\nc", time.Unix(1, 0), query)).To(Equal(want), options)
	}
}
