package queues

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/internal/base/testclock"
)

func tracked(t *testing.T, newQueue NewQueue) (*Tracker, Queue) {
	tracker := NewTracker("controller", "operator", testclock.New(), tap.New(tap.Config{History: history.NewLog("")}))
	q := tracker.Wrap(newQueue)("", workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Hour, time.Hour))
	t.Cleanup(q.ShutDown)
	tracker.Working()
	return tracker, q
}

var queueKinds = map[string]NewQueue{
	"plain": func(_ string, limiter workqueue.TypedRateLimiter[reconcile.Request]) Queue {
		return workqueue.NewTypedRateLimitingQueue(limiter)
	},
	"priority": func(_ string, limiter workqueue.TypedRateLimiter[reconcile.Request]) Queue {
		return priorityqueue.New("", func(o *priorityqueue.Opts[reconcile.Request]) { o.RateLimiter = limiter })
	},
}

func workOf(t *Tracker) []Delayed {
	return slices.DeleteFunc(t.Delayed(), func(d Delayed) bool { return d.Kind == Timer })
}

func keyNamed(n int) reconcile.Request {
	return reconcile.Request{NamespacedName: types.NamespacedName{Name: fmt.Sprint(n)}}
}

// The tracker is busy exactly while the queue has a key that is due or being worked on.
func TestTheShadowFollowsTheQueue(t *testing.T) {
	for kind, newQueue := range queueKinds {
		for seed := range uint64(20) {
			random := rand.New(rand.NewPCG(seed, 0))
			tracker, q := tracked(t, newQueue)
			for range 100 {
				switch key := keyNamed(random.IntN(4)); random.IntN(6) {
				case 0:
					q.Add(key)
				case 1:
					q.AddAfter(key, time.Hour)
				case 2:
					q.AddRateLimited(key)
				case 3:
					for _, work := range workOf(tracker) {
						work.Fire()
					}
				default:
					if q.Len() > 0 {
						key, _ := q.Get()
						NewWithT(t).Expect(tracker.Busy()).To(ContainSubstring("is reconciling"))
						q.Done(key)
					}
				}
				NewWithT(t).Expect(tracker.Busy() != "").To(Equal(q.Len() > 0), "%s, seed %d", kind, seed)
			}
		}
	}
}

func TestWhichDelaysAreWork(t *testing.T) {
	for kind, newQueue := range queueKinds {
		tracker, q := tracked(t, newQueue)
		q.Add(keyNamed(1))
		key, _ := q.Get()
		tracker.Returned(key, reconcile.Result{RequeueAfter: ShortDelay}, nil)
		q.AddAfter(key, ShortDelay)
		q.Done(key)
		q.AddAfter(keyNamed(2), ShortDelay)
		q.AddAfter(keyNamed(3), ShortDelay+time.Second)
		NewWithT(t).Expect(workOf(tracker)).To(ConsistOf(HaveField("Key", keyNamed(2))), kind)
	}
}

// A plain queue keeps the timer of a key that has been made due early.
func TestATimerThatWasFiredDoesNotFireAgain(t *testing.T) {
	g := NewWithT(t)
	tracker, q := tracked(t, queueKinds["plain"])
	q.AddAfter(keyNamed(1), ShortDelay)
	workOf(tracker)[0].Fire()
	key, _ := q.Get()
	q.Done(key)
	q.(*wrapper).Queue.Add(key) // as its timer will
	q.Add(keyNamed(2))
	next, _ := q.Get()
	g.Expect(next).To(Equal(keyNamed(2)))
}

func TestATimerIsATriggerOnlyOnceItHasFired(t *testing.T) {
	for kind, newQueue := range queueKinds {
		g := NewWithT(t)
		tracker, q := tracked(t, newQueue)
		poll := func() (triggers []history.Seq, result history.Seq) {
			key, _ := q.Get()
			defer q.Done(key)
			tracker.Returned(key, reconcile.Result{RequeueAfter: time.Hour}, nil)
			q.AddAfter(key, time.Hour)
			return tracker.active[key].triggers, tracker.active[key].result
		}
		q.Add(keyNamed(1))
		_, first := poll()
		q.Add(keyNamed(1))
		triggers, second := poll()
		g.Expect(triggers).To(HaveExactElements(Not(Equal(first))), kind)
		tracker.Delayed()[0].Fire()
		triggers, _ = poll()
		g.Expect(triggers).To(HaveExactElements(BeElementOf(first, second)), kind)
	}
}
