// The toy is an operator that knows nothing of steadyenv. It reconciles the ConfigMaps that have the label "toy".
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"log"
	"net/http"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
)

var backoff = flag.Duration("backoff", time.Hour, "the longest back-off without a manager")

func main() {
	elect := flag.Bool("elect", false, "elect a leader")
	plain := flag.Bool("plain-queue", false, "use no priority queue")
	bare := flag.Bool("client-go", false, "use no manager")
	certs := flag.String("certs", "", "a directory with a certificate to watch")
	rate := flag.Float64("qps", -1, "the client's rate limit")
	warmUp := flag.Duration("warm-up", 0, "how long to sleep before it is ready")
	awaitsNodes := flag.Int("await-nodes", 0, "how often to try to list the nodes before it starts without them")
	resync := flag.Duration("resync", 10*time.Hour, "the cache's sync period")
	oldLock := flag.Bool("old-lock", false, "hold a Lease and a ConfigMap, as an older client-go does")
	setsUp := flag.Bool("set-up", false, "make a Secret if there is none, and then exit")
	flag.Parse()
	ctrl.SetLogger(zap.New())
	ctx := ctrl.SetupSignalHandler()
	cfg, err := rest.InClusterConfig()
	utilruntime.Must(err)
	cfg.QPS, cfg.Burst = float32(*rate), 1
	for range *awaitsNodes {
		if _, err := kubernetes.NewForConfigOrDie(cfg).CoreV1().Nodes().List(ctx, metav1.ListOptions{}); err == nil {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	if *setsUp {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "certificate"}}
		if _, err := kubernetes.NewForConfigOrDie(cfg).CoreV1().Secrets("default").Create(ctx, secret, metav1.CreateOptions{}); err == nil {
			return
		}
	}
	if *oldLock {
		go holdOldLock(ctx, kubernetes.NewForConfigOrDie(cfg))
	}
	if *bare {
		runBare(ctx, cfg)
		return
	}
	priorities := !*plain
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		HealthProbeBindAddress: ":8081", LeaderElection: *elect, LeaderElectionID: "toy",
		Controller: config.Controller{UsePriorityQueue: &priorities},
		Cache:      cache.Options{SyncPeriod: resync, DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"toy": "true"})},
		Client:     client.Options{Cache: &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}},
	})
	utilruntime.Must(err)
	if *certs != "" {
		watcher, err := certwatcher.New(*certs+"/tls.crt", *certs+"/tls.key")
		utilruntime.Must(errors.Join(err, mgr.Add(watcher)))
	}
	utilruntime.Must(mgr.AddReadyzCheck("ping", healthz.Ping))
	if *warmUp > 0 {
		utilruntime.Must(mgr.AddReadyzCheck("warm", warmedUpInSkippedTime(*warmUp)))
	}
	utilruntime.Must(ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(toy{mgr.GetClient()}))
	if err := mgr.Start(ctx); err != nil {
		log.Fatal(err)
	}
}

// holdOldLock renews both locks for ever.
func holdOldLock(ctx context.Context, api kubernetes.Interface) {
	leases, locks := api.CoordinationV1().Leases("default"), api.CoreV1().ConfigMaps("default")
	for ; ; time.Sleep(2 * time.Second) {
		meta := metav1.ObjectMeta{Name: "lock", Annotations: map[string]string{"control-plane.alpha.kubernetes.io/leader": rand.Text()}}
		_, _ = locks.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta}, metav1.CreateOptions{})
		_, _ = locks.Update(ctx, &corev1.ConfigMap{ObjectMeta: meta}, metav1.UpdateOptions{})
		_, _ = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: meta}, metav1.CreateOptions{})
		if lease, err := leases.Get(ctx, meta.Name, metav1.GetOptions{}); err == nil {
			lease.Spec.RenewTime = ptr.To(metav1.NowMicro())
			_, _ = leases.Update(ctx, lease, metav1.UpdateOptions{})
		}
	}
}

// warmedUpInSkippedTime returns a check that passes after a sleep, but never if the whole of that has taken real time.
func warmedUpInSkippedTime(sleep time.Duration) healthz.Checker {
	var isWarm atomic.Bool
	go func(began time.Time) {
		time.Sleep(sleep)
		isWarm.Store(time.Since(began) > time.Since(began.Round(0))+time.Millisecond)
	}(time.Now())
	return func(*http.Request) error {
		if !isWarm.Load() {
			return errors.New("it is cold")
		}
		return nil
	}
}

// runBare is a controller in the manner of client-go's samples.
func runBare(ctx context.Context, cfg *rest.Config) {
	direct, err := client.New(cfg, client.Options{})
	utilruntime.Must(err)
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[client.ObjectKey](time.Millisecond, *backoff)
	queue := workqueue.NewTypedRateLimitingQueue(limiter)
	factory := informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(cfg), 0,
		informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.LabelSelector = "toy" }))
	enqueue := func(object any) { queue.AddRateLimited(client.ObjectKeyFromObject(object.(client.Object))) }
	_, err = factory.Core().V1().ConfigMaps().Informer().AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: enqueue, UpdateFunc: func(_, object any) { enqueue(object) },
	})
	utilruntime.Must(err)
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	context.AfterFunc(ctx, queue.ShutDown)
	for {
		key, shutdown := queue.Get()
		if shutdown {
			return
		}
		if result, err := (toy{direct}).Reconcile(ctx, ctrl.Request{NamespacedName: key}); err != nil {
			utilruntime.HandleError(err)
			queue.AddRateLimited(key)
		} else if queue.Forget(key); result.RequeueAfter > 0 {
			queue.AddAfter(key, result.RequeueAfter)
		}
		queue.Done(key)
	}
}
