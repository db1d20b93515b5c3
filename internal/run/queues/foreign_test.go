package queues

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/testclock"
)

// The queue looks empty both times, though a retry has come due in between and is being reconciled.
func TestARetryBetweenTwoLooksAtAForeignQueueCountsAsActivity(t *testing.T) {
	g, actor, queue := NewWithT(t), tap.New(tap.Config{History: history.NewLog("c")}), priorityqueue.New[string]("")
	defer queue.ShutDown()
	tracker := NewTracker("own", "shop", &testclock.Clock{}, actor)
	tracker.FollowForeign(queue)
	look := func() uint64 {
		g.Expect(tracker.Busy()).To(BeEmpty())
		g.Expect(tracker.Delayed()).To(BeEmpty())
		count, _ := actor.Activity().Read()
		return count
	}
	queue.Add("a")
	queue.Get()
	before := look()
	g.Expect(look()).To(Equal(before))

	queue.AddAfter("a", time.Millisecond)
	queue.Done("a")
	queue.Get()
	g.Expect(look()).To(BeNumerically(">", before))
}
