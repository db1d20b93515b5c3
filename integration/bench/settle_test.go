package bench

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework/gomegaenv"
	"github.com/steadyenv/steadyenv/operator"
)

// reconciling has one controller of ConfigMaps, in the default namespace.
func reconciling(fn func(ctx context.Context, cl client.Client, name string) reconcile.Result) operator.Config {
	return operator.Config{Setup: func(_ context.Context, mgr manager.Manager) error {
		return builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			if req.Namespace != "default" {
				return reconcile.Result{}, nil
			}
			return fn(ctx, mgr.GetClient(), req.Name), nil
		}))
	}}
}

func operating(b *testing.B, c *cluster.Cluster, cfg operator.Config) *operator.Operator {
	op := must(operator.Start(ctx, c, cfg))
	b.Cleanup(func() { check(op.Stop(ctx)) })
	return op
}

func anyName() metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", GenerateName: "a-"} }

func createOne(c *cluster.Cluster) float64 {
	return timed(func() { check(c.Client().Create(ctx, &corev1.ConfigMap{ObjectMeta: anyName()})) })
}

func BenchmarkSettle(b *testing.B) {
	c := started(b, cluster.Config{})
	operating(b, c, reconciling(func(context.Context, client.Client, string) reconcile.Result { return reconcile.Result{} }))
	measure := func() (create, settle float64) {
		var creates, settles series
		for range 200 {
			creates.add(createOne(c))
			settles.add(timed(func() { check(operator.Settle(ctx, c)) }))
		}
		return creates.median(), settles.median()
	}
	create, few := measure()
	atMost(b, "Settle after one create, against that create", "s", create, few, 1)
	operating(b, c, operator.Config{Setup: func(ctx context.Context, _ manager.Manager) error {
		for range 2000 {
			go func() { <-ctx.Done() }()
		}
		return nil
	}})
	_, many := measure()
	atMost(b, "Settle beside 2,000 parked goroutines, against one without", "s", few, many, 2)
}

// The controller is client-go's alone, and answers each ConfigMap with a Secret.
func BenchmarkSettleBesideAClientGoQueue(b *testing.B) {
	c := started(b, cluster.Config{})
	operating(b, c, operator.Config{Run: func(ctx context.Context, cfg *rest.Config) error {
		clients, queue := kubernetes.NewForConfigOrDie(cfg), workqueue.NewTypedDelayingQueue[string]()
		context.AfterFunc(ctx, queue.ShutDown)
		factory := informers.NewSharedInformerFactoryWithOptions(clients, 0, informers.WithNamespace("default"))
		must(factory.Core().V1().ConfigMaps().Informer().AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: func(o any) { queue.Add(o.(*corev1.ConfigMap).Name) },
		}))
		factory.Start(ctx.Done())
		for name, over := queue.Get(); !over; name, over = queue.Get() {
			must(clients.CoreV1().Secrets("default").Create(ctx, &corev1.Secret{ObjectMeta: anyName()}, metav1.CreateOptions{}))
			queue.Done(name)
		}
		return nil
	}})
	measure := func() float64 {
		var settles series
		for range 40 {
			createOne(c)
			settles.add(timed(func() { check(operator.Settle(ctx, c)) }))
		}
		return settles.median()
	}
	knowing := measure()
	// A ticker that is always due makes Settle wait out the silence.
	ticking, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_ = wait.PollUntilContextCancel(ticking, 10*time.Millisecond, false, func(context.Context) (bool, error) { return false, nil })
	}()
	faster(b, "Settle beside a client-go queue, against its silence", measure(), knowing, 5)
}

func BenchmarkWakingWait(b *testing.B) {
	c := started(b, cluster.Config{})
	var creates, waits series
	for i := range 200 {
		obj := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("a-", i)}}
		key, ended := client.ObjectKeyFromObject(obj), make(chan time.Time)
		go func() {
			check(cluster.Until(ctx, func(ctx context.Context) error { return c.Client().Get(ctx, key, &corev1.ConfigMap{}) }, c))
			ended <- time.Now()
		}()
		time.Sleep(40 * time.Millisecond) // until the wait is asleep for long
		began := time.Now()
		creates.add(timed(func() { check(c.Client().Create(ctx, obj)) }))
		waits.add((<-ended).Sub(began).Seconds())
	}
	atMost(b, "from a write's beginning to the end of Until", "s", creates.median(), waits.median(), 2)
}

// The poll is the usual one: it reads its object from the cache, and asks the API server for another.
func BenchmarkFastForward(b *testing.B) {
	c := started(b, cluster.Config{})
	var reconciles, busy atomic.Int64
	cfg := reconciling(func(ctx context.Context, cl client.Client, name string) reconcile.Result {
		began := time.Now()
		check(cl.Get(ctx, client.ObjectKey{Namespace: "default", Name: name}, &corev1.ConfigMap{}))
		check(cl.Get(ctx, client.ObjectKey{Name: "default"}, &corev1.Namespace{}))
		reconciles.Add(1)
		busy.Add(int64(time.Since(began)))
		return reconcile.Result{RequeueAfter: 10 * time.Second}
	})
	cfg.Options = func(o *manager.Options) {
		o.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Namespace{}}}
	}
	operating(b, c, cfg)
	createOne(c)
	day := timed(func() { check(operator.FastForward(ctx, 24*time.Hour, c)) })
	if n := reconciles.Load(); n != 1+24*360 {
		b.Errorf("%d reconciles", n)
	}
	atMost(b, "a day of a 10 s poll, against its reconciles' own time", "s", time.Duration(busy.Load()).Seconds(), day, 3)
}

// Each spec creates an object and waits for its answer, twice. The baseline is Gomega's own polling, every 10 ms.
func BenchmarkPollingSuite(b *testing.B) {
	c := started(b, cluster.Config{})
	operating(b, c, reconciling(func(ctx context.Context, cl client.Client, name string) reconcile.Result {
		check(client.IgnoreAlreadyExists(cl.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}})))
		return reconcile.Result{}
	}))
	suite := func(g gomega.Gomega) {
		for range 30 * 2 {
			obj := &corev1.ConfigMap{ObjectMeta: anyName()}
			check(c.Client().Create(ctx, obj))
			g.Eventually(func() error { return c.Client().Get(ctx, client.ObjectKeyFromObject(obj), &corev1.Secret{}) }, time.Minute).Should(gomega.Succeed())
		}
	}
	plain := gomega.NewWithT(b)
	faster(b, "30 specs with waits that wake, against Gomega's polling", timed(func() { suite(plain) }), timed(func() { suite(gomegaenv.Wrap(b, plain, c)) }), 1)
}

// patching has a controller that changes each ConfigMap of a namespace again and
// again, once for each value that it receives.
func patching(namespace string, turns <-chan struct{}) operator.Config {
	return operator.Config{
		Options: func(o *manager.Options) { o.Cache.DefaultNamespaces = map[string]cache.Config{namespace: {}} },
		Setup: func(_ context.Context, mgr manager.Manager) error {
			return builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
				select {
				case <-turns:
				case <-ctx.Done():
				}
				patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{"n":"%d"}}`, time.Now().UnixNano()))
				return reconcile.Result{}, mgr.GetClient().Patch(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: req.Name}}, patch)
			}))
		},
	}
}

// The baseline is a manager without any of our hooks. The two take short turns,
// since the machine's speed varies by more than the target from second to second.
func BenchmarkReconcileRate(b *testing.B) {
	c := started(b, cluster.Config{})
	fill(c, "bare", 300)
	fill(c, "ours", 300)
	// This config has no tap, not even the test's.
	bareTurns, ourTurns, rc := make(chan struct{}), make(chan struct{}), must(clientcmd.RESTConfigFromKubeConfig(c.Kubeconfig()))
	rc.QPS = -1

	cfg := patching("ours", ourTurns)
	cfg.RESTConfig = rc
	operating(b, c, cfg)

	cfg = patching("bare", bareTurns)
	opts := manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: ptr.To(true)}}
	cfg.Options(&opts)
	mgr := must(manager.New(rc, opts))
	check(cfg.Setup(ctx, mgr))
	go func() { check(mgr.Start(b.Context())) }()

	const reconciles = 30
	turn := func(turns chan<- struct{}) float64 {
		turns <- struct{}{} // the other's last reconcile may still run
		return timed(func() {
			for range reconciles {
				turns <- struct{}{}
			}
		}) / reconciles
	}
	var bare, ours series
	for range 200 {
		bare.add(turn(bareTurns))
		ours.add(turn(ourTurns))
	}
	atMost(b, "time for a reconcile, against a bare manager", "s", bare.median(), ours.median(), 1.05)
}

// The history is full after the first writes, and must grow no more.
func BenchmarkHistoryMemory(b *testing.B) {
	c := started(b, cluster.Config{})
	fill(c, "ours", 300)
	turns := make(chan struct{})
	cfg := patching("ours", turns)
	scope := cfg.Options
	cfg.Options = func(o *manager.Options) {
		scope(o)
		o.Controller.MaxConcurrentReconciles = 8
	}
	operating(b, c, cfg)
	after := func(writes int) float64 {
		for range writes {
			turns <- struct{}{}
		}
		return heapMegabytes()
	}
	full := after(25_000)
	atMost(b, "heap, 100,000 writes after the first 25,000", "MB", full, after(100_000), 1.1)
}
