package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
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

type reconcileFunc = func(context.Context, client.Client, string) (reconcile.Result, error)

// afterThree answers a ConfigMap with a Secret on every fourth attempt, and otherwise returns the given outcome.
func afterThree(result reconcile.Result, err error) reconcileFunc {
	var attempts atomic.Int32
	return func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		if attempts.Add(1)%4 != 0 {
			return result, err
		}
		return ensure(ctx, cl, secret(name))
	}
}

// inBackground answers each ConfigMap from a goroutine that the reconcile starts, after that has waited.
func inBackground(wait func(context.Context)) setup {
	return controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		go func() {
			ctx := context.WithoutCancel(ctx)
			wait(ctx)
			_, _ = ensure(ctx, cl, secret(name))
		}()
		return reconcile.Result{}, nil
	})
}

// clientGoController has an informer, a rate-limited queue and a worker, and nothing of controller-runtime's.
func clientGoController(fn reconcileFunc) setup {
	return func(_ context.Context, mgr manager.Manager) error {
		factory := informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(mgr.GetConfig()), 0, informers.WithNamespace("default"))
		queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, time.Minute))
		add := func(o any) { queue.Add(o.(*corev1.ConfigMap).Name) }
		_, err := factory.Core().V1().ConfigMaps().Informer().AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: add, DeleteFunc: add})
		return errors.Join(err, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			context.AfterFunc(ctx, queue.ShutDown)
			factory.Start(ctx.Done())
			factory.WaitForCacheSync(ctx.Done())
			for name, over := queue.Get(); !over; name, over = queue.Get() {
				if _, err := fn(ctx, mgr.GetClient(), name); err != nil {
					queue.AddRateLimited(name)
				} else {
					queue.Forget(name)
				}
				queue.Done(name)
			}
			return nil
		})))
	}
}

// unmanaged has a controller that the manager knows only as a function.
func unmanaged(fn reconcileFunc) setup {
	return func(_ context.Context, mgr manager.Manager) error {
		own := must(controller.NewUnmanaged("own", controller.Options{SkipNameValidation: ptr.To(true), Reconciler: reconcile.Func(
			func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
				if req.Namespace != "default" {
					return reconcile.Result{}, nil
				}
				return fn(ctx, mgr.GetClient(), req.Name)
			})}))
		return errors.Join(own.Watch(source.Kind[client.Object](mgr.GetCache(), &corev1.ConfigMap{}, &handler.EnqueueRequestForObject{})), mgr.Add(manager.RunnableFunc(own.Start)))
	}
}

// The sleeps here are the habits under test. Each round has two Settles.
func TestSettleIsNeverEarly(t *testing.T) {
	t.Parallel()
	const moment = 10 * time.Millisecond
	bank := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(moment) }))
	t.Cleanup(bank.Close)
	failure := errors.New("not yet")
	for name, habit := range map[string]setup{
		"a goroutine that sleeps": inBackground(func(context.Context) { time.Sleep(moment) }),
		"a goroutine with a timer": inBackground(func(ctx context.Context) {
			select {
			case <-time.After(moment):
			case <-ctx.Done():
			}
		}),
		"a call to another service":       inBackground(func(context.Context) { _ = must(bank.Client().Get(bank.URL)).Body.Close() }),
		"a client-go retry":               clientGoController(afterThree(reconcile.Result{}, failure)),
		"a client-go delay":               delayingBy(10 * moment),
		"an unmanaged controller's retry": unmanaged(afterThree(reconcile.Result{}, failure)),
		"a RequeueAfter of a nanosecond":  controlling(nil, afterThree(reconcile.Result{RequeueAfter: 1}, nil)),
		"a RequeueAfter of 5 ms":          controlling(nil, afterThree(reconcile.Result{RequeueAfter: 5 * time.Millisecond}, nil)),
		"beside 2,000 parked goroutines":  all(parking(2000), inBackground(func(context.Context) { time.Sleep(moment) })),
	} {
		t.Run(name, func(t *testing.T) {
			_, _, c := borrow(t, plainPool)
			startOperator(t, c, operator.Config{Setup: habit})
			expectEchoes(t, c, testkit.Volume(3, 500), nil)
		})
	}
}

// delayingBy has a client-go queue whose keys wait, with no request that shows it.
func delayingBy(delay time.Duration) setup {
	return func(ctx context.Context, mgr manager.Manager) error {
		queue := workqueue.NewTypedDelayingQueue[string]()
		context.AfterFunc(ctx, queue.ShutDown)
		go func() {
			for name, over := queue.Get(); !over; name, over = queue.Get() {
				_, _ = ensure(ctx, mgr.GetClient(), secret(name))
				queue.Done(name)
			}
		}()
		return reconciling(&corev1.ConfigMap{}, func(_ context.Context, _ client.Client, name string) { queue.AddAfter(name, delay) })(ctx, mgr)
	}
}

func parking(goroutines int) setup {
	return func(ctx context.Context, _ manager.Manager) error {
		for range goroutines {
			go func() { <-ctx.Done() }()
		}
		return nil
	}
}

func TestSettleWaitsForACacheToSync(t *testing.T) {
	t.Parallel()
	for name, habit := range map[string]setup{
		"a runnable's first read": func(_ context.Context, mgr manager.Manager) error {
			return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
				_ = mgr.GetClient().Get(ctx, key("default", "a"), &corev1.ConfigMap{})
				return second(ensure(ctx, mgr.GetClient(), secret("a")))
			}))
		},
		"a client-go controller": clientGoController(func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			return ensure(ctx, cl, secret(name))
		}),
	} {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
			for round := range testkit.Volume(3, 1000) {
				op := must(operator.Start(ctx, c, operator.Config{Setup: habit}))
				tally.operators.Add(1)
				framework.Settle(t, c)
				g.Expect(errors.Join(c.Client().Delete(ctx, secret("a")), op.Stop(ctx))).To(Succeed(), "round %d", round)
			}
		})
	}
}

func init() { roles["slow-reader"] = readSlowly }

// readSlowly is a binary that reads for longer than its silence before it answers a ConfigMap.
func readSlowly() {
	ctx, cfg := context.Background(), must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	cfg.QPS = -1
	cl := must(client.NewWithWatch(cfg, client.Options{}))
	for event := range must(cl.Watch(ctx, &corev1.ConfigMapList{}, client.InNamespace("default"))).ResultChan() {
		name := event.Object.(*corev1.ConfigMap).Name
		for range 25 {
			_ = cl.Get(ctx, key("default", name), &corev1.ConfigMap{})
			time.Sleep(10 * time.Millisecond)
		}
		must(ensure(ctx, cl, secret(name)))
	}
}

func TestSettleCountsTheReadsOfAnotherProcess(t *testing.T) {
	_, _, c := borrow(t, plainPool)
	framework.ExecOperator(t, c, operator.Command{Path: must(os.Executable()), Env: []string{roleVariable + "=slow-reader"}, NoProbe: true, StableFor: time.Millisecond})
	expectEchoes(t, c, testkit.Volume(1, 500), nil)
}

func TestSettleWaitsForAnEventThatIsSentAgain(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	op := startOperator(t, c, operator.Config{Setup: func(ctx context.Context, mgr manager.Manager) error {
		recorder := mgr.GetEventRecorder("maps")
		return reconciling(&corev1.ConfigMap{}, func(_ context.Context, _ client.Client, name string) {
			recorder.Eventf(configMap(name), nil, corev1.EventTypeNormal, "Seen", "Look", "")
		})(ctx, mgr)
	}})
	framework.Settle(t, c)
	partition := framework.Inject(t, op, fault.At{Match: fault.Match{Resource: "events"}, Fault: fault.Partition{}})
	g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
	g.Expect(errors.Join(partition.WaitHit(ctx), partition.Remove(ctx))).To(Succeed())
	framework.Settle(t, c)
	var events corev1.EventList
	g.Expect(c.Client().List(ctx, &events, client.MatchingFields{"involvedObject.name": "a"})).To(Succeed())
	g.Expect(events.Items).To(HaveLen(1))
}

func TestSettleSeesARepeatedEventCounted(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	op := startOperator(t, c, operator.Config{Setup: func(ctx context.Context, mgr manager.Manager) error {
		recorder := mgr.GetEventRecorder("maps")
		return reconciling(&corev1.ConfigMap{}, func(_ context.Context, _ client.Client, name string) {
			for range 2 {
				recorder.Eventf(configMap(name), nil, corev1.EventTypeNormal, "Seen", "Look", "")
			}
		})(ctx, mgr)
	}})
	for i := range testkit.Volume(4, 1000) {
		name := fmt.Sprint("map-", i)
		g.Expect(c.Client().Create(ctx, configMap(name))).To(Succeed())
		framework.Settle(t, c)
		var events corev1.EventList
		g.Expect(c.Client().List(ctx, &events, client.MatchingFields{"involvedObject.name": name})).To(Succeed())
		g.Expect(events.Items).To(ConsistOf(HaveField("Series.Count", BeEquivalentTo(2))))
	}
	g.Expect(op.Writes()).NotTo(ContainElement(HaveField("Code", http.StatusConflict)), "each would cost the recorder ten seconds")
}

func TestSettleAcceptsACorrectOperator(t *testing.T) {
	t.Parallel()
	down := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
	t.Cleanup(down.Close)
	firstAttempt, failNext, applied := sync.OnceValue(time.Now), true, 0
	slowBackoff := controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, time.Minute)}
	for name, habit := range map[string]setup{
		"waits with Requeue": controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			return reconcile.Result{Requeue: true}, second(ensure(ctx, cl, secret(name)))
		}),
		"has a dependency that comes up after 4 s": controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			if time.Since(firstAttempt()) < 4*time.Second {
				return reconcile.Result{}, errors.New("the database is starting")
			}
			return ensure(ctx, cl, secret(name))
		}),
		"fails once in each of 40 passes": controlling(func(b *builder.Builder) { b.For(&corev1.ConfigMap{}).WithOptions(slowBackoff) },
			func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
				obj := configMap(name)
				if err := cl.Get(ctx, key("default", name), obj); err != nil || len(obj.Data) == 40 {
					return ensure(ctx, cl, secret(name))
				}
				failNext = !failNext
				if failNext {
					return reconcile.Result{}, apierrors.NewBadRequest("a passing error")
				}
				return reconcile.Result{}, cl.Patch(ctx, obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{"k%d":""}}`, len(obj.Data))))
			}),
		"applies one object again and again": controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			for began := time.Now(); applied < 500 || time.Since(began) < 2500*time.Millisecond; applied++ {
				if err := cl.Apply(ctx, corev1ac.ServiceAccount("shared", "default"), client.FieldOwner("test")); err != nil {
					return reconcile.Result{}, err
				}
			}
			return ensure(ctx, cl, secret(name))
		}),
		"watches a cluster that is down": all(echo(nil), func(ctx context.Context, _ manager.Manager) error {
			for _, cfg := range []*rest.Config{testhook.Adopt(ctx, &rest.Config{Host: down.URL}), {Host: down.URL}} {
				informer := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(cfg), 0).Core().V1().ConfigMaps().Informer()
				go informer.RunWithContext(ctx)
			}
			return nil
		}),
		"loops with a sleep": all(echo(nil), running(func(ctx context.Context) error {
			for ctx.Err() == nil {
				time.Sleep(20 * time.Millisecond)
			}
			return nil
		})),
		"keeps a goroutine for each object": all(echo(nil), func(life context.Context, mgr manager.Manager) error {
			return reconciling(&corev1.ConfigMap{}, func(context.Context, client.Client, string) { go func() { <-life.Done() }() })(life, mgr)
		}),
		"sleeps in a system call": all(echo(nil), func(ctx context.Context, _ manager.Manager) error {
			r, w, err := os.Pipe()
			r.Fd() // which makes its reads block the thread
			context.AfterFunc(ctx, func() { _ = w.Close() })
			go func() {
				defer r.Close()
				_, _ = r.Read(make([]byte, 1))
			}()
			return err
		}),
	} {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			startOperator(t, c, operator.Config{Setup: habit})
			g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
			framework.Settle(t, c)
			g.Expect(get(c.Client(), secret("a"))()).To(Succeed())
		})
	}
}

func TestAWaitingKeyGoesOnWhenItCan(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	var approved atomic.Bool
	startOperator(t, c, operator.Config{Setup: controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		if !approved.Load() {
			return reconcile.Result{Requeue: true}, nil
		}
		return ensure(ctx, cl, secret(name))
	})})
	g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
	for range 3 {
		framework.Settle(t, c)
	}
	approved.Store(true)
	g.Eventually(get(c.Client(), secret("a"))).Should(Succeed(), "Settle's own retries must not have grown its back-off")
}

func TestSettleNamesACacheThatIsDenied(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	rbac := writeFile(t.TempDir(), "rbac.yaml", readerRBAC)
	op := startOperator(t, c, operator.Config{RESTConfig: framework.Bind(t, c, operator.RBAC{Paths: []string{rbac}, User: "alice"}), AllowDenied: true,
		Setup: controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			return reconcile.Result{}, client.IgnoreNotFound(cl.Get(ctx, key("default", name), secret(name)))
		})})
	g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
	g.Expect(operator.Settle(ctx, c)).To(And(failWith("secrets", "list and watch", "is reconciling default/a"), Not(MatchError(context.DeadlineExceeded))))

	// Once it is allowed, the refusal excuses the informer no longer.
	framework.Bind(t, c, operator.RBAC{User: "alice", Paths: []string{writeFile(t.TempDir(), "rbac.yaml", strings.ReplaceAll(readerRBAC, "configmaps", "secrets"))}})
	framework.Settle(t, c)
	g.Expect(fault.Requests(op)).To(ContainElement(And(HaveField("Verb", "watch"), HaveField("Resource", "secrets"), HaveField("Code", 200))))
}

func TestOverlappingSettlesLetTimersFire(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	var polls atomic.Int32
	startOperator(t, c, operator.Config{Setup: controlling(nil, func(context.Context, client.Client, string) (reconcile.Result, error) {
		polls.Add(1)
		return reconcile.Result{RequeueAfter: 20 * time.Millisecond}, nil
	})})
	framework.Create(t, c, configMap("a"))
	// This Settle holds the timers throughout, since it also waits for a cluster that is busy.
	other := start(t, cluster.Config{})
	var done func()
	startOperator(t, other, operator.Config{Setup: func(ctx context.Context, _ manager.Manager) error {
		done = testhook.Busy(ctx, "a long job")
		return nil
	}})
	long := framework.Go(t, func(ctx context.Context) { g.Expect(operator.Settle(ctx, c, other)).To(Succeed()) })
	g.Eventually(func() int32 {
		framework.Settle(t, c)
		return polls.Load()
	}).Should(BeNumerically(">", 20))
	done()
	long.Wait()
}
