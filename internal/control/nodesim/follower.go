package nodesim

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/steadyenv/steadyenv/internal/base/caller"
)

const workers = 8

// follower watches the cluster, and has the simulator act on each change.
type follower struct {
	simulator *Simulator
	cancel    context.CancelFunc
	running   sync.WaitGroup
	queue     workqueue.TypedRateLimitingInterface[item]
	stores    map[string]toolscache.Store // by resource
	// blocked has the items that are due for another look after a pause.
	blocked sync.Map
}

type item struct{ resource, key string }

func keyOf(object any) string {
	key, _ := toolscache.DeletionHandlingMetaNamespaceKeyFunc(object) // all followed kinds have metadata
	return key
}

func startFollower(s *Simulator) *follower {
	ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), logr.Discard()))
	f := &follower{simulator: s, cancel: cancel, stores: map[string]toolscache.Store{}}
	// The label tells Settle that this queue is not that of a controller which the suite has started itself.
	caller.Labelled("nodes", func() {
		f.queue = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[item](5*time.Millisecond, time.Second))
	})
	for _, kind := range followed {
		add := func(object any) {
			f.queue.Add(item{kind.resource, keyOf(object)})
			s.changes.Add()
		}
		store, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
			ListerWatcher: toolscache.NewListWatchFromClient(s.clients.CoreV1().RESTClient(), kind.resource, "", fields.Everything()), ObjectType: kind.example,
			Handler: toolscache.ResourceEventHandlerFuncs{AddFunc: add, UpdateFunc: func(_, object any) { add(object) }, DeleteFunc: add},
		})
		f.stores[kind.resource] = store
		f.running.Go(func() { informer.RunWithContext(ctx) })
	}
	for range workers {
		f.running.Go(func() { f.work(ctx) })
	}
	return f
}

// stop returns when the writes in flight have finished.
func (f *follower) stop() {
	f.cancel()
	f.queue.ShutDown()
	f.running.Wait()
}

func (f *follower) work(ctx context.Context) {
	for {
		next, shutDown := f.queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		// After a conflict, the event of the other write is on its way.
		if err := f.handle(ctx, next); err == nil || apierrors.IsConflict(err) || ctx.Err() != nil {
			f.queue.Forget(next)
		} else {
			f.simulator.lastFailure.Store(&err)
			f.queue.AddRateLimited(next)
		}
		f.queue.Done(next)
	}
}

// handle does one chore. The event of its write brings the object back for the next.
func (f *follower) handle(ctx context.Context, next item) error {
	if next.resource == "nodes" {
		for _, object := range f.stores["pods"].List() {
			if object.(*corev1.Pod).Spec.NodeName == next.key {
				f.queue.Add(item{"pods", keyOf(object)})
			}
		}
	}
	c, err := f.simulator.perform(ctx, func(p planner) (chore, error) {
		return p.choreFor(f.get(next), func(name string) (*corev1.Node, error) {
			if node, known := f.get(item{"nodes", name}).(*corev1.Node); known {
				return node, nil
			}
			return p.node(name) // the cache may be behind, so only the server can say that the node is gone
		})
	})
	f.blocked.Delete(next)
	if c.again > 0 {
		f.blocked.Store(next, nil)
		f.queue.AddAfter(next, c.again)
	}
	return err
}

func (f *follower) get(i item) any {
	object, _, _ := f.stores[i.resource].GetByKey(i.key) // a store in memory does not fail
	return object
}

func (f *follower) retryBlocked() {
	for next := range f.blocked.Range {
		f.queue.Add(next.(item))
	}
}
