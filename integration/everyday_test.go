package integration

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/ginkgoenv"
	"github.com/steadyenv/steadyenv/operator"
	"github.com/steadyenv/steadyenv/testhook"
)

// plainController is client-go's alone. It answers each ConfigMap with a Secret, after a delay on the given clock.
func plainController(delay time.Duration, clockOf func(context.Context) clock.WithTicker) func(context.Context, *rest.Config) error {
	return func(ctx context.Context, cfg *rest.Config) error {
		clients := kubernetes.NewForConfigOrDie(cfg)
		queue := workqueue.NewTypedRateLimitingQueueWithConfig(workqueue.DefaultTypedControllerRateLimiter[string](),
			workqueue.TypedRateLimitingQueueConfig[string]{Clock: clockOf(ctx)})
		context.AfterFunc(ctx, queue.ShutDown)
		factory := informers.NewSharedInformerFactoryWithOptions(clients, 0, informers.WithNamespace("default"))
		must(factory.Core().V1().ConfigMaps().Informer().AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: func(o any) { queue.AddAfter(o.(*corev1.ConfigMap).Name, delay) },
		}))
		factory.Start(ctx.Done())
		defer factory.Shutdown()
		for name, over := queue.Get(); !over; name, over = queue.Get() {
			if client.IgnoreAlreadyExists(second(clients.CoreV1().Secrets("default").Create(ctx, secret(name), metav1.CreateOptions{}))) != nil {
				queue.AddRateLimited(name)
			}
			queue.Done(name)
		}
		return nil
	}
}

func realClock(context.Context) clock.WithTicker     { return clock.RealClock{} }
func testClock(ctx context.Context) clock.WithTicker { return testhook.Clock(ctx) }

func TestAControllerWithoutAManager(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	op := startOperator(t, c, operator.Config{Run: plainController(0, realClock)})
	answers := func(name string) {
		t.Helper()
		g.Expect(c.Client().Create(ctx, configMap(name))).To(Succeed())
		framework.Settle(t, c)
		g.Expect(get(c.Client(), secret(name))()).To(Succeed())
	}
	answers("first")
	framework.Reset(t, c)
	framework.Inject(t, op, fault.Crash{Match: fault.Match{Resource: "secrets"}})
	answers("through-a-crash")
	answers("after-it")

	g.Expect(operator.Start(ctx, c, operator.Config{Run: plainController(0, realClock), Setup: echo(nil)})).Error().To(failWith("either"))
	ending := make(chan struct{})
	early := must(operator.Start(ctx, c, operator.Config{Run: func(context.Context, *rest.Config) error { <-ending; return nil }}))
	close(ending)
	g.Eventually(early.Err).Should(failWith("Run has returned"))
	g.Expect(early.Stop(ctx)).To(Succeed())
}

func TestFastForwardReachesAClientGoQueueOrSaysSo(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	skip := func(clockOf func(context.Context) clock.WithTicker) *fakeT {
		test := newFakeT(t, "skips")
		test.run(func() {
			startOperator(test, c, operator.Config{Run: plainController(time.Minute, clockOf)})
			framework.Create(test, c, configMap("a"))
			framework.FastForward(test, 61*time.Second, c)
			if get(c.Client(), secret("a"))() != nil {
				test.Errorf("no Secret")
			}
		}).end()
		return test
	}
	g.Expect(skip(realClock).log.text()).To(containAll("work queue", "testhook.Clock"))
	g.Expect(skip(testClock).errors.all()).To(BeEmpty())
}

func TestCleanUpRemovesAFinalizerThatNobodyServes(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	test := newFakeT(t, "direct")
	namespace := framework.Namespace(test, c)
	g.Expect(c.Client().Create(ctx, finalized(namespace, "inside"))).To(Succeed())
	framework.Create(test, c, finalized("default", "a"))
	g.Expect(test.end()).To(BeEmpty())
	g.Expect(get(c.Client(), configMap("a"))()).To(beNotFound())
	g.Expect(get(c.Client(), finalized(namespace, "inside"))()).To(beNotFound())
}

func TestAStandbyTakesOverFromAKilledReplica(t *testing.T) {
	t.Parallel()
	for name, lease := range map[string]string{"our election": "", "the operator's own": "own"} {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			var farewells atomic.Int32
			op := startOperator(t, c, operator.Config{
				Replicas: 2,
				Options: func(o *manager.Options) {
					if o.LeaseDuration = ptr.To(time.Hour); lease != "" {
						o.LeaderElectionID = lease
					}
				},
				Setup: all(echo(nil), func(_ context.Context, mgr manager.Manager) error {
					return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
						<-ctx.Done()
						if second(ensure(context.WithoutCancel(ctx), mgr.GetClient(), account("farewell"))) == nil {
							farewells.Add(1)
						}
						return nil
					}))
				}),
			})
			leader := op.Leader()
			g.Expect(errors.Join(op.KillReplica(ctx, leader), op.KillReplica(ctx, leader))).To(Succeed())
			g.Expect(op.Leader()).To(Equal(1 - leader))
			g.Expect(farewells.Load()).To(BeZero(), "a crash leaves no time for a last write")
			expectEchoes(t, c, 1, nil)
			g.Expect(op.StartReplica(ctx, leader)).To(Succeed())
			g.Expect(op.Leader()).To(Equal(1 - leader))
		})
	}
}

// describeUnorderedFixtures has specs that spoil their fixtures, and are run in a random order.
func describeUnorderedFixtures() {
	var c *cluster.Cluster
	ginkgo.BeforeSuite(func() { c = framework.Start(ginkgo.GinkgoT(), cluster.Config{}) })
	fixture := func(name string) {
		ginkgoenv.Fixture(&c, framework.Reset, func() { Expect(c.Client().Create(context.Background(), account(name))).To(Succeed()) })
	}
	specs := func(there ...string) {
		for range 2 {
			ginkgo.It("finds its fixtures and no more", func(ctx context.Context) {
				for _, name := range there {
					Expect(c.Client().Delete(ctx, account(name))).To(Succeed())
				}
				for _, name := range []string{"outer", "inner", "own"} {
					Expect(c.Client().Create(ctx, account(name))).To(Succeed())
				}
			})
		}
	}
	ginkgo.Describe("outer", func() {
		fixture("outer")
		specs("outer")
		ginkgo.Describe("ordered", ginkgo.Ordered, func() { specs("outer") })
		for _, decorators := range [][]any{nil, {ginkgo.Ordered}} {
			ginkgo.Describe("inner", append(decorators, func() {
				fixture("inner")
				specs("outer", "inner")
			})...)
		}
	})
}

func init() {
	roles["ginkgo-unordered"] = func() {
		asTest(func(t *testing.T) {
			RegisterFailHandler(ginkgo.Fail)
			ginkgoenv.Guard()
			describeUnorderedFixtures()
			config, _ := ginkgo.GinkgoConfiguration()
			config.RandomizeAllSpecs = true
			ginkgo.RunSpecs(t, "unordered", config)
		})
	}
}

func TestGinkgoFixturesNeedNoOrder(t *testing.T) {
	takeTurn(t)
	cmd := command(t, must(os.Executable()))
	cmd.Env = append(os.Environ(), roleVariable+"=ginkgo-unordered")
	out, err := cmd.CombinedOutput()
	NewWithT(t).Expect(string(out), err).To(ContainSubstring("8 Passed"), string(out))
}
