package agent

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/operator"
)

// BenchmarkSettle compares a Settle with the create before it. The toy reads a Secret and creates it meanwhile.
func BenchmarkSettle(b *testing.B) {
	s := newStage(b, operator.Command{})
	var creating, settling time.Duration
	for i := 0; b.Loop(); i++ {
		name, began := fmt.Sprint("a", i), time.Now()
		s.create(request(name, "", ""))
		created := time.Now()
		s.Expect(s.settle()).To(Succeed())
		creating, settling = creating+created.Sub(began), settling+time.Since(created)
		s.Expect(s.outcome(name)).To(Equal("done"))
	}
	b.ReportMetric(float64(settling)/float64(creating), "settle/create")
}

func BenchmarkExpiryAfter30Days(b *testing.B) {
	s := newStage(b, operator.Command{})
	for b.Loop() {
		s.create(request("a", "expires", ""))
		s.skip(30*day + time.Second)
		s.Expect(s.exists("a")).To(BeFalse())
	}
}

func BenchmarkRestart(b *testing.B) {
	s := newStage(b, operator.Command{})
	for b.Loop() {
		s.toy.Kill()
		s.Expect(s.toy.Restart(s.ctx)).To(Succeed())
		s.Expect(s.settle()).To(Succeed())
	}
}
