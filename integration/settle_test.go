package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
	"github.com/steadyenv/steadyenv/testhook"
)

func secret(name string) *corev1.Secret { return &corev1.Secret{ObjectMeta: named("default", name)} }

func account(name string) *corev1.ServiceAccount {
	return &corev1.ServiceAccount{ObjectMeta: named("default", name)}
}

// ensure creates obj unless it exists.
func ensure(ctx context.Context, cl client.Client, obj client.Object) (reconcile.Result, error) {
	return reconcile.Result{}, client.IgnoreAlreadyExists(cl.Create(ctx, obj))
}

// controlling adds a controller of ConfigMaps, which edit may change before it is built.
func controlling(edit func(*builder.Builder), fn func(context.Context, client.Client, string) (reconcile.Result, error)) setup {
	return func(_ context.Context, mgr manager.Manager) error {
		b := builder.ControllerManagedBy(mgr).Named("maps")
		if edit == nil {
			edit = func(b *builder.Builder) { b.For(&corev1.ConfigMap{}) }
		}
		edit(b)
		return b.Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			if req.Namespace != "default" {
				return reconcile.Result{}, nil
			}
			return fn(ctx, mgr.GetClient(), req.Name)
		}))
	}
}

// echo answers each ConfigMap, and each deletion of one, with a Secret.
func echo(edit func(*builder.Builder)) setup {
	return controlling(edit, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		return ensure(ctx, cl, secret(name))
	})
}

func skewed(t *testing.T, cfg *rest.Config) *rest.Config {
	proxy := framework.Proxy(t, cfg)
	must(proxy.Inject(fault.Skew{Seed: 1, Max: 8 * time.Millisecond}))
	return proxy.RESTConfig()
}

// expectEchoes checks, round after round, that the Secret exists as soon as Settle returns.
func expectEchoes(t *testing.T, c *cluster.Cluster, rounds int, labels map[string]string) {
	t.Helper()
	g := NewWithT(t)
	for i := range rounds {
		obj := configMap(fmt.Sprint("echo-", i))
		obj.Labels = labels
		g.Expect(c.Client().Create(t.Context(), obj)).To(Succeed())
		framework.Settle(t, c)
		g.Expect(c.Client().Delete(t.Context(), secret(obj.Name))).To(Succeed(), "after the create of round %d", i)
		g.Expect(c.Client().Delete(t.Context(), obj)).To(Succeed())
		framework.Settle(t, c)
		g.Expect(c.Client().Delete(t.Context(), secret(obj.Name))).To(Succeed(), "after the delete of round %d", i)
	}
}

// The chain goes from a ConfigMap through a retry to a Secret, through a channel
// to a second cluster, and through that one's operator back to the first.
func TestSettleFollowsAChain(t *testing.T) {
	g, ctx, hub := borrow(t, plainPool)
	worker := start(t, cluster.Config{})
	var failed sync.Map
	startOperator(t, hub, operator.Config{RESTConfig: skewed(t, hub.RESTConfig()), Setup: func(ctx context.Context, mgr manager.Manager) error {
		remote, events := clientFor(t, worker.RESTConfig()), make(chan event.GenericEvent, 16)
		return all(
			controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
				if _, again := failed.LoadOrStore(name, nil); !again {
					return reconcile.Result{}, errors.New("not the first time")
				}
				return ensure(ctx, cl, secret(name))
			}),
			reconciling(&corev1.Secret{}, func(_ context.Context, _ client.Client, name string) {
				go func() { events <- event.GenericEvent{Object: secret(name)} }()
			}),
			controlling(func(b *builder.Builder) {
				b.WatchesRawSource(source.Channel(events, &handler.EnqueueRequestForObject{}))
			},
				func(ctx context.Context, _ client.Client, name string) (reconcile.Result, error) {
					return ensure(ctx, remote, configMap(name))
				}),
		)(ctx, mgr)
	}})
	back := clientFor(t, hub.RESTConfig())
	startOperator(t, worker, operator.Config{RESTConfig: skewed(t, worker.RESTConfig()),
		Setup: controlling(nil, func(ctx context.Context, _ client.Client, name string) (reconcile.Result, error) {
			return ensure(ctx, back, account(name))
		})})
	for i := range testkit.Volume(20, 10000) {
		name := fmt.Sprint("link-", i)
		g.Expect(hub.Client().Create(ctx, configMap(name))).To(Succeed())
		framework.Settle(t, hub, worker)
		g.Expect(get(hub.Client(), account(name))()).To(Succeed(), "round %d", i)
	}
}

type typedKey struct{ Cluster, Name string }

func typed(delay time.Duration, fn func(context.Context, client.Client, string) (reconcile.Result, error)) setup {
	return func(_ context.Context, mgr manager.Manager) error {
		enqueue := func(obj client.Object, q workqueue.TypedRateLimitingInterface[typedKey]) {
			if obj.GetNamespace() == "default" {
				q.AddAfter(typedKey{"hub", obj.GetName()}, delay)
			}
		}
		return builder.TypedControllerManagedBy[typedKey](mgr).Named("typed").Watches(&corev1.ConfigMap{}, handler.TypedFuncs[client.Object, typedKey]{
			CreateFunc: func(_ context.Context, e event.CreateEvent, q workqueue.TypedRateLimitingInterface[typedKey]) {
				enqueue(e.Object, q)
			},
			DeleteFunc: func(_ context.Context, e event.DeleteEvent, q workqueue.TypedRateLimitingInterface[typedKey]) {
				enqueue(e.Object, q)
			},
		}).Complete(reconcile.TypedFunc[typedKey](func(ctx context.Context, key typedKey) (reconcile.Result, error) {
			return fn(ctx, mgr.GetClient(), key.Name)
		}))
	}
}

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func plainQueue(_ string, limiter workqueue.TypedRateLimiter[reconcile.Request]) requestQueue {
	return workqueue.NewTypedRateLimitingQueue(limiter)
}

// batching delays each event, as operators do to handle several at once.
func batching(delay time.Duration, options controller.Options) func(*builder.Builder) {
	enqueue := func(obj client.Object, q requestQueue) {
		q.AddAfter(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(obj)}, delay)
	}
	return func(b *builder.Builder) {
		b.WithOptions(options).Watches(&corev1.ConfigMap{}, handler.Funcs{
			CreateFunc: func(_ context.Context, e event.CreateEvent, q requestQueue) { enqueue(e.Object, q) },
			DeleteFunc: func(_ context.Context, e event.DeleteEvent, q requestQueue) { enqueue(e.Object, q) },
		})
	}
}

// ownGoroutine runs follow for the life of the operator, with a function that answers a name.
func ownGoroutine(follow func(ctx context.Context, cs *kubernetes.Clientset, answer func(any)) error) setup {
	return func(setupCtx context.Context, mgr manager.Manager) error {
		cs := kubernetes.NewForConfigOrDie(mgr.GetConfig())
		return follow(setupCtx, cs, func(obj any) { _, _ = ensure(setupCtx, mgr.GetClient(), secret(obj.(client.Object).GetName())) })
	}
}

func TestSettleSeesEveryWayOfWatching(t *testing.T) {
	t.Parallel()
	chosen := map[string]string{"chosen": "yes"}
	caching := func(o ctrlcache.Options) func(*manager.Options) { return func(m *manager.Options) { m.Cache = o } }
	answer := func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		return ensure(ctx, cl, secret(name))
	}
	for name, cfg := range map[string]operator.Config{
		"namespaced cache": {Setup: echo(nil), Options: caching(ctrlcache.Options{DefaultNamespaces: map[string]ctrlcache.Config{"default": {}, "kube-public": {}}})},
		"label selector":   {Setup: echo(nil), Options: caching(ctrlcache.Options{DefaultLabelSelector: labels.SelectorFromSet(chosen)})},
		"field selector":   {Setup: echo(nil), Options: caching(ctrlcache.Options{DefaultFieldSelector: fields.OneTermNotEqualSelector("metadata.name", "other")})},
		"metadata only":    {Setup: echo(func(b *builder.Builder) { b.For(&corev1.ConfigMap{}, builder.OnlyMetadata) })},
		"unstructured": {Setup: echo(func(b *builder.Builder) {
			b.For(&unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMap"}})
		})},
		"replicas":              {Setup: echo(nil), Replicas: 3, Options: func(o *manager.Options) { o.Controller.EnableWarmup = ptr.To(true) }},
		"batching":              {Setup: echo(batching(4*time.Second, controller.Options{}))},
		"batching, plain queue": {Setup: echo(batching(4*time.Second, controller.Options{NewQueue: plainQueue}))},
		"typed":                 {Setup: typed(0, answer)},
		"typed, batching":       {Setup: typed(4*time.Second, answer)},
		"beside a poller": {Setup: all(echo(nil), func(_ context.Context, mgr manager.Manager) error {
			return builder.ControllerManagedBy(mgr).For(&corev1.Namespace{}).Complete(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
				return reconcile.Result{RequeueAfter: time.Microsecond}, nil
			}))
		})},
		"own informer": {Setup: ownGoroutine(func(ctx context.Context, cs *kubernetes.Clientset, answer func(any)) error {
			informer := informers.NewSharedInformerFactoryWithOptions(cs, 0, informers.WithNamespace("default")).Core().V1().ConfigMaps().Informer()
			go informer.RunWithContext(ctx)
			return second(informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: answer, DeleteFunc: answer}))
		})},
		"raw watch": {Setup: ownGoroutine(func(ctx context.Context, cs *kubernetes.Clientset, answer func(any)) error {
			w, err := cs.CoreV1().ConfigMaps("default").Watch(ctx, metav1.ListOptions{})
			go func() {
				for e := range w.ResultChan() {
					if e.Type != watch.Error {
						answer(e.Object)
					}
				}
			}()
			return err
		})},
	} {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			cfg.RESTConfig = skewed(t, c.RESTConfig())
			cfg.RESTConfig.QPS = -1
			startOperator(t, c, cfg)
			expectEchoes(t, c, testkit.Volume(4, 500), chosen)
			// A write that the watches do not select is not waited for.
			g.Expect(c.Client().Create(ctx, &corev1.ConfigMap{ObjectMeta: named("kube-system", "other")})).To(Succeed())
			framework.Settle(t, c)
		})
	}
}

func TestSettleSeesAnObjectThatCameAndWent(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	chosen := map[string]string{"chosen": "yes"}
	startOperator(t, c, operator.Config{Setup: echo(nil), RESTConfig: skewed(t, c.RESTConfig()),
		Options: func(o *manager.Options) { o.Cache.DefaultLabelSelector = labels.SelectorFromSet(chosen) }})
	for i := range testkit.Volume(6, 200) {
		obj := configMap(fmt.Sprint("brief-", i))
		obj.Labels = chosen
		g.Expect(errors.Join(c.Client().Create(ctx, obj), c.Client().Delete(ctx, obj))).To(Succeed())
		framework.Settle(t, c)
		g.Expect(get(c.Client(), secret(obj.Name))()).To(Succeed())
	}
}

// Only the server can tell which objects have a type.
func TestSettleWithASelectorOnAnyField(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	startOperator(t, c, operator.Config{
		Setup:      reconciling(&corev1.Secret{}, func(ctx context.Context, cl client.Client, name string) { _, _ = ensure(ctx, cl, account(name)) }),
		RESTConfig: skewed(t, c.RESTConfig()),
		Options:    func(o *manager.Options) { o.Cache.DefaultFieldSelector = fields.OneTermEqualSelector("type", "chosen") },
	})
	for i := range testkit.Volume(4, 100) {
		chosen, other := secret(fmt.Sprint("chosen-", i)), secret(fmt.Sprint("other-", i))
		chosen.Type = "chosen"
		g.Expect(errors.Join(c.Client().Create(ctx, chosen), c.Client().Create(ctx, other))).To(Succeed())
		framework.Settle(t, c)
		g.Expect(c.Client().Delete(ctx, account(chosen.Name))).To(Succeed())
		g.Expect(c.Client().Delete(ctx, chosen)).To(Succeed())
		framework.Settle(t, c)
		g.Expect(get(c.Client(), account(chosen.Name))()).To(Succeed())
	}
}

func TestSettleWaitsOutARelistAndAnOutage(t *testing.T) {
	takeTurn(t)
	g, ctx, c := NewWithT(t), t.Context(), start(t, cluster.Config{})
	proxy := framework.Proxy(t, c.RESTConfig())
	startOperator(t, c, operator.Config{Setup: echo(nil), RESTConfig: proxy.RESTConfig()})
	framework.Inject(t, proxy, fault.ExpireWatch{})
	expectEchoes(t, c, 1, nil)

	g.Expect(c.StopAPIServer(ctx)).To(Succeed())
	g.Expect(c.StartAPIServer(ctx)).To(Succeed())
	expectEchoes(t, c, 1, nil)
}

func TestSettleOnAnAttachedCluster(t *testing.T) {
	_, _, real := borrow(t, plainPool)
	c := framework.Attach(t, real.RESTConfig(), cluster.Config{})
	proxy := framework.Proxy(t, c.RESTConfig())
	must(proxy.Inject(fault.Skew{Seed: 1, Max: 400 * time.Millisecond})) // longer than any quiet period
	startOperator(t, c, operator.Config{Setup: echo(nil), RESTConfig: proxy.RESTConfig()})
	expectEchoes(t, c, 3, nil)
}

func TestSettleIncludesTheControllerManager(t *testing.T) {
	g, ctx, c := borrow(t, managedPool)
	for i := range testkit.Volume(4, 200) {
		owner := configMap(fmt.Sprint("owner-", i))
		dependent := ownedBy(g, c, owner, configMap("dependent"))
		g.Expect(c.Client().Delete(ctx, owner)).To(Succeed())
		framework.Settle(t, c)
		g.Expect(get(c.Client(), dependent)()).To(beNotFound())
	}
}

func TestSettleAndResetWithABinary(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	p := framework.ExecOperator(t, c, binary())
	for range 2 {
		g.Expect(c.Client().Create(ctx, configMap("work"))).To(Succeed())
		framework.Settle(t, c)
		g.Expect(get(c.Client(), secret("done"))()).To(Succeed())
		before := p.PID()
		framework.Reset(t, c)
		g.Expect(p.PID()).NotTo(Equal(before))
		g.Expect(get(c.Client(), secret("done"))()).To(beNotFound())
	}
	g.Expect(p.Writes()).To(HaveExactElements(HaveField("Name", "done"), HaveField("Number", 2)))

	p.Kill()
	killed := p.PID()
	framework.Reset(t, c)
	framework.Settle(t, c)
	g.Expect(p.PID()).To(Equal(killed), "a Reset does not revive it")
}

// Without a probe, the binary counts as ready while it is still asleep.
func TestSettleWaitsForABinaryThatIsStillStarting(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	g.Expect(keyPair(false).Steps[0](ctx, c.Client())).To(Succeed())
	framework.ExecOperator(t, c, operator.Command{
		Path: "sh", Args: []string{"-c", `sleep 0.3; exec "$0"`, must(os.Executable())}, Env: []string{roleVariable + "=key-pair"}, NoProbe: true, StableFor: time.Millisecond,
	})
	framework.Settle(t, c)
	g.Expect(get(c.Client(), secret("cert"))()).To(Succeed())
}

func TestBusyAndAdopt(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	other := start(t, cluster.Config{})
	remote, gate := skewed(t, other.RESTConfig()), make(chan struct{})
	op := startOperator(t, c, operator.Config{Setup: func(ctx context.Context, mgr manager.Manager) error {
		far := must(ctrlcache.New(testhook.Adopt(ctx, remote), ctrlcache.Options{}))
		go func() { _ = far.Start(ctx) }()
		return all(
			controlling(func(b *builder.Builder) {
				b.WatchesRawSource(source.Kind[client.Object](far, &corev1.ConfigMap{}, &handler.EnqueueRequestForObject{}))
			}, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
				return ensure(ctx, cl, account(name))
			}),
			reconciling(&corev1.Secret{}, func(ctx context.Context, _ client.Client, _ string) {
				done := testhook.Busy(ctx, "a call to the bank")
				go func() {
					<-gate
					done()
				}()
			}))(ctx, mgr)
	}})
	for i := range testkit.Volume(6, 200) {
		name := fmt.Sprint("far-", i)
		g.Expect(other.Client().Create(ctx, configMap(name))).To(Succeed())
		framework.Settle(t, c, other)
		g.Expect(get(c.Client(), account(name))()).To(Succeed())
	}

	g.Expect(c.Client().Create(ctx, secret("a"))).To(Succeed())
	g.Expect(operator.Settle(briefly(t), c)).To(failWith(op.Name(), "a call to the bank"))
	close(gate)
	framework.Settle(t, c)
}

func TestSettleSeesRecordedEvents(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	startOperator(t, c, operator.Config{Setup: func(ctx context.Context, mgr manager.Manager) error {
		recorder := mgr.GetEventRecorder("test")
		return controlling(nil, func(_ context.Context, _ client.Client, name string) (reconcile.Result, error) {
			recorder.Eventf(configMap(name), nil, corev1.EventTypeNormal, "Seen", "See", "it was seen")
			return reconcile.Result{}, nil
		})(ctx, mgr)
	}})
	for i := range testkit.Volume(6, 200) {
		g.Expect(c.Client().Create(ctx, configMap(fmt.Sprint("seen-", i)))).To(Succeed())
		framework.Settle(t, c)
		var events corev1.EventList
		g.Expect(c.Client().List(ctx, &events, client.MatchingFields{"reason": "Seen"})).To(Succeed())
		g.Expect(events.Items).To(HaveLen(i + 1))
	}
}

func TestSettleSaysWhyItCannot(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	proxy, never := framework.Proxy(t, c.RESTConfig()), make(chan struct{})
	behave := func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		obj := configMap(name)
		if err := cl.Get(ctx, key("default", name), obj); err != nil {
			return reconcile.Result{}, nil
		}
		switch name {
		case "failing":
			return reconcile.Result{}, errors.New("the oven is cold")
		case "looping":
			obj.Data = map[string]string{"steady": "yes", "stamp": obj.ResourceVersion}
			return reconcile.Result{}, client.IgnoreNotFound(cl.Update(ctx, obj))
		case "stuck":
			<-never
		}
		return reconcile.Result{}, nil
	}
	op := startOperator(t, c, operator.Config{Name: "baker", Setup: all(controlling(nil, behave), typed(0, behave)), RESTConfig: proxy.RESTConfig()})
	with := func(name string, check func()) {
		g.Expect(c.Client().Create(ctx, configMap(name))).To(Succeed())
		check()
		g.Expect(c.Client().Delete(ctx, configMap(name))).To(Succeed())
		framework.Settle(t, c)
	}
	early := func(cause error, texts ...string) OmegaMatcher {
		return And(MatchError(cause), failWith(texts...), Not(MatchError(context.DeadlineExceeded)))
	}
	with("failing", func() {
		g.Expect(operator.Settle(ctx, c)).To(early(operator.ErrFailing, "controller ", "baker", "failing", "the oven is cold"))
		test := newFakeT(t, "expects")
		framework.ExpectReconcileError(test, op, "oven is cold")
		g.Expect(operator.Settle(ctx, c)).To(Succeed())
		g.Expect(test.end()).To(BeEmpty())
		g.Expect(operator.Settle(ctx, c)).To(MatchError(operator.ErrFailing))
	})
	with("looping", func() {
		g.Expect(operator.Settle(ctx, c)).To(And(early(operator.ErrLoop, "configmaps default/looping", "controller maps", "data.stamp"), Not(failWith("steady:"))))
	})
	with("stuck", func() {
		g.Expect(operator.Settle(briefly(t), c)).To(failWith("is reconciling", "stuck"))
		close(never)
	})
	for i, f := range []fault.Fault{fault.HoldEvents{Match: fault.Match{Resource: "configmaps"}}, fault.Partition{}, fault.Partition{BlackHole: true}} {
		injection := must(proxy.Inject(f))
		with(fmt.Sprint("held-", i), func() {
			g.Expect(operator.Settle(ctx, c)).To(early(operator.ErrHeld, "configmaps", injection.String()))
			g.Expect(injection.Remove(ctx)).To(Succeed())
		})
	}
	g.Expect(operator.Settle(ctx)).To(failWith("no cluster"))
	g.Expect(operator.Settle(ctx, c, nil)).To(failWith("nil"))
}

func TestWatchingKeepsPriorities(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	var order transcript
	startOperator(t, c, operator.Config{Setup: controlling(func(b *builder.Builder) {
		b.WatchesRawSource(source.Func(func(_ context.Context, q requestQueue) error {
			for _, add := range []struct {
				name     string
				priority int
			}{{"raised", 1}, {"low", 0}, {"high", 5}, {"also-high", 5}, {"raised", 9}} {
				q.(priorityqueue.PriorityQueue[reconcile.Request]).AddWithOpts(priorityqueue.AddOpts{Priority: &add.priority}, reconcile.Request{NamespacedName: key("default", add.name)})
			}
			q.Len() // the queue takes in its buffer
			return nil
		}))
	}, func(_ context.Context, _ client.Client, name string) (reconcile.Result, error) {
		order.add(name)
		return reconcile.Result{}, nil
	})})
	framework.Settle(t, c)
	g.Expect(order.all()).To(Equal([]string{"raised", "high", "also-high", "low"}))
}
