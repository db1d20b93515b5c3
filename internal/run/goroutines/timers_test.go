//go:build go1.26

package goroutines

import (
	"context"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/util/workqueue"

	"github.com/steadyenv/steadyenv/internal/host/child"
)

func TestEachKindOfTimerIsSeen(t *testing.T) {
	const long = 1000 * time.Hour
	awaiting := func(ctx context.Context, c <-chan time.Time) {
		select {
		case <-c:
		case <-ctx.Done():
		}
	}
	for name, set := range map[string]func(context.Context){
		"a function": func(ctx context.Context) { defer time.AfterFunc(long, func() {}).Stop(); <-ctx.Done() },
		"a channel":  func(ctx context.Context) { awaiting(ctx, time.After(long)) },
		"a ticker":   func(ctx context.Context) { awaiting(ctx, time.Tick(long)) },
		"a deadline": func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, long)
			defer cancel()
			<-ctx.Done()
		},
		"a key in client-go's queue": func(ctx context.Context) {
			queue := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[int]{})
			defer queue.ShutDown()
			queue.AddAfter(1, long)
			<-ctx.Done()
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, fastTicker := NewWithT(t), map[string]time.Duration{"a ticker": long}[name]
			g.Eventually(StaysAsleep, time.Minute).WithArguments(2*long, fastTicker).Should(BeTrue())
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go set(ctx)
			for range 20 {
				g.Eventually(StaysAsleep, time.Minute).WithArguments(long/2, fastTicker).Should(BeTrue())
				g.Expect(StaysAsleep(2*long, fastTicker)).To(BeFalse())
			}
		})
	}
}

// The heaps grow, shrink and move between processors while they are read.
func TestATimerIsNotMissedAmongChangingOnes(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	defer time.AfterFunc(time.Hour, func() {}).Stop()
	for _, processors := range []int{4, 1, 3} {
		runtime.GOMAXPROCS(processors)
		var churning sync.WaitGroup
		for range 300 {
			churning.Go(func() {
				for i := range 50 {
					time.AfterFunc(time.Duration(i)*time.Microsecond, func() {})
				}
			})
			NewWithT(t).Expect(StaysAsleep(2*time.Hour, 0)).To(BeFalse())
		}
		churning.Wait()
		NewWithT(t).Eventually(StaysAsleep, time.Minute).WithArguments(time.Minute, time.Duration(0)).Should(BeTrue())
	}
}

// A kept cluster's servers are followed so.
func TestFollowingAProcessWakesNothing(t *testing.T) {
	g := NewWithT(t)
	p, err := child.Adopt("a server", os.Getpid(), "", func() bool { return true })
	g.Expect(err).NotTo(HaveOccurred())
	defer p.Detach()
	for range 20 {
		g.Eventually(StaysAsleep, 10*time.Second).WithArguments(time.Minute, time.Minute).Should(BeTrue())
	}
}
