package kubelet

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/kube"
)

const workers = 8

// follower watches the cluster, and has the kubelet act on each change.
type follower struct {
	kubelet *Kubelet
	cancel  context.CancelFunc
	running sync.WaitGroup
	queue   workqueue.TypedRateLimitingInterface[item]
	stores  map[string]toolscache.Store // by resource
}

type item struct{ resource, key string }

func startFollower(k *Kubelet) *follower {
	ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), logr.Discard()))
	f := &follower{
		kubelet: k, cancel: cancel, stores: map[string]toolscache.Store{},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[item](5*time.Millisecond, time.Second)),
	}
	var informers []toolscache.Controller
	for resource, kind := range map[string]kruntime.Object{
		"nodes": &corev1.Node{}, "pods": &corev1.Pod{}, "persistentvolumeclaims": &corev1.PersistentVolumeClaim{}, "persistentvolumes": &corev1.PersistentVolume{},
	} {
		add := func(object any) {
			key, _ := toolscache.DeletionHandlingMetaNamespaceKeyFunc(object) // all of these kinds have metadata
			f.queue.Add(item{resource, key})
		}
		store, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
			ListerWatcher: toolscache.NewListWatchFromClient(k.clients.CoreV1().RESTClient(), resource, "", fields.Everything()), ObjectType: kind,
			Handler: toolscache.ResourceEventHandlerFuncs{AddFunc: add, UpdateFunc: func(_, object any) { add(object) }, DeleteFunc: add},
		})
		f.stores[resource], informers = store, append(informers, informer)
	}
	for _, informer := range informers {
		f.running.Go(func() { informer.RunWithContext(ctx) })
	}
	for range workers {
		f.running.Go(func() { f.work(ctx) })
	}
	return f
}

// stop lets the writes in flight finish, since the server may store a cancelled one at any later time.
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
		writing, cancel := kube.CleanupContext(ctx)
		// After a conflict, the event of the other write is on its way.
		if err := f.handle(writing, next); err == nil || apierrors.IsConflict(err) {
			f.queue.Forget(next)
		} else {
			f.kubelet.lastFailure.Store(&err)
			f.queue.AddRateLimited(next)
		}
		cancel()
		f.queue.Done(next)
	}
}

func (f *follower) get(resource, key string) any {
	object, _, _ := f.stores[resource].GetByKey(key) // a store in memory does not fail
	return object
}

func (f *follower) handle(ctx context.Context, next item) error {
	switch object := f.get(next.resource, next.key).(type) {
	case *corev1.Pod:
		if node, known := f.get("nodes", object.Spec.NodeName).(*corev1.Node); known {
			return f.kubelet.advancePod(ctx, object, node)
		} else if f.kubelet.runsHere(object, nil) { // only the server can say that its node is gone
			return f.kubelet.updatePod(ctx, client.ObjectKeyFromObject(object))
		}
	case *corev1.PersistentVolumeClaim:
		return f.kubelet.updateClaim(ctx, object)
	case *corev1.PersistentVolume:
		return f.kubelet.updateVolume(ctx, object)
	}
	if next.resource == "nodes" {
		for _, object := range f.stores["pods"].List() {
			if pod := object.(*corev1.Pod); pod.Spec.NodeName == next.key {
				f.queue.Add(item{"pods", pod.Namespace + "/" + pod.Name})
			}
		}
	}
	return nil
}
