package goroutines

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func spin(stop *atomic.Bool, then <-chan struct{}) {
	for !stop.Load() {
		runtime.Gosched()
	}
	<-then
}

func TestBusyFindsOnlyItsOwnGoroutines(t *testing.T) {
	g, ours, others := NewWithT(t), NewGroup("ours"), NewGroup("others")
	defer ours.Close()
	defer others.Close()
	var stop atomic.Bool
	owner, end := make(chan any), make(chan struct{})
	defer close(end)
	// Its parent has ended, so only its label tells whose it is.
	go ours.Run(func() {
		go func() {
			go spin(&stop, end)
			owner <- Current()
		}()
	})
	g.Expect(<-owner).To(Equal("ours"))
	g.Expect(Current()).To(BeNil())
	busy := func(group *Group) func() []Worker {
		return func() []Worker { return Take([]*Group{group}, time.Time{}).Workers }
	}
	g.Eventually(busy(ours), time.Minute).Should(ConsistOf(HaveField("Function", HaveSuffix("goroutines.spin"))))
	g.Eventually(busy(others), time.Minute).Should(BeEmpty())
	stop.Store(true)
	g.Eventually(busy(ours), time.Minute).Should(BeEmpty())
	g.Expect(ours.Where("goroutines.spin")).To(ConsistOf(ContainSubstring("census_test.go")))
}
