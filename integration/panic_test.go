package integration

import (
	"context"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcluster "sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/conversion"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
	conversionhook "sigs.k8s.io/controller-runtime/pkg/webhook/conversion"

	"github.com/steadyenv/steadyenv/cluster"
	v1 "github.com/steadyenv/steadyenv/examples/api/v1"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func panicOn(trigger, name string) {
	if name == trigger {
		panic("boom in " + trigger)
	}
}

// touchyWidget is v1, with a conversion that can panic.
type touchyWidget struct{ v1.Widget }

func (w *touchyWidget) DeepCopyObject() kruntime.Object { return &touchyWidget{*w.DeepCopy()} }

func (w *touchyWidget) ConvertTo(hub conversion.Hub) error {
	panicOn("conversion", w.Name)
	return w.Widget.ConvertTo(hub)
}

// panicky is an operator that panics in the place that an object is named after.
func panicky() operator.Config {
	mapping := func(place string) handler.TypedEventHandler[*corev1.Secret, reconcile.Request] {
		return handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, s *corev1.Secret) []reconcile.Request {
			panicOn(place, s.Name)
			return nil
		})
	}
	return operator.Config{Setup: func(ctx context.Context, mgr manager.Manager) error {
		scheme := kruntime.NewScheme()
		scheme.AddKnownTypeWithName(schema.GroupVersionKind{Group: v1.GroupVersion.Group, Version: "v1", Kind: "Widget"}, &touchyWidget{})
		utilruntime.Must(v2.AddToScheme(scheme))
		mgr.GetWebhookServer().Register("/convert", conversionhook.NewWebhookHandler(scheme, mgr.GetConverterRegistry()))
		other, err := ctrlcluster.New(mgr.GetConfig())
		if err != nil {
			return err
		}
		seen := make(chan string, 100)
		return all(
			widgetWebhooks(func(w *v2.Widget) { panicOn("admission", w.Name) }),
			func(context.Context, manager.Manager) error { return mgr.Add(other) },
			running(func(ctx context.Context) error {
				for {
					select {
					case name := <-seen:
						panicOn("runnable", name)
					case <-ctx.Done():
						return nil
					}
				}
			}),
			func(context.Context, manager.Manager) error {
				return builder.ControllerManagedBy(mgr).For(&corev1.Secret{}).
					WithOptions(controller.Options{RecoverPanic: ptr.To(false)}).
					WatchesRawSource(source.Kind(mgr.GetCache(), &corev1.Secret{}, mapping("handler"))).
					WatchesRawSource(source.Kind(other.GetCache(), &corev1.Secret{}, mapping("other-cache"))).
					Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
						if mgr.GetClient().Get(ctx, req.NamespacedName, &corev1.Secret{}) == nil {
							panicOn("reconciler", req.Name)
							seen <- req.Name
						}
						return reconcile.Result{}, nil
					}))
			})(ctx, mgr)
	}}
}

var panicPlaces = []string{"reconciler", "admission", "conversion", "runnable", "handler", "other-cache"}

// provoke makes a panicky operator panic.
func provoke(c *cluster.Cluster, place string) {
	var obj client.Object = &corev1.Secret{ObjectMeta: named("default", place)}
	if place == "admission" || place == "conversion" {
		obj = &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: place}}
	}
	_ = c.Client().Create(context.Background(), obj) // a panicking webhook refuses it
}

func TestEachPanicFailsOnlyTheGuiltyTest(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	for _, place := range panicPlaces {
		guilty, innocent := newFakeT(t, place), newFakeT(t, "innocent")
		framework.Use(innocent, c)
		op := startOperator(guilty, c, panicky())
		startOperator(innocent, c, operator.Config{Setup: idle(&corev1.Secret{})})
		provoke(c, place)
		g.Eventually(op.Err).Should(HaveOccurred(), place)
		g.Expect(innocent.end()).To(BeEmpty())
		g.Expect(guilty.end()).To(ConsistOf(And(containAll("boom in "+place, "integration.panicOn"), MatchRegexp(`\nat \S+/panic_test.go:\d+`))))
		g.Expect(c.Client().DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace("default"))).To(Succeed())
	}
	g.Expect(utilruntime.ReallyCrash).To(BeTrue())
}

func TestPanicOfASharedOperatorFailsOneTest(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	var attempts atomic.Int32
	op := must(operator.Start(ctx, c, operator.Config{Setup: all(
		serving("/raw", http.NotFoundHandler()),
		reconciling(&corev1.Secret{}, func(context.Context, client.Client, string) {
			attempts.Add(1)
			panic("again and again")
		}))}))
	first, next := newFakeT(t, "first"), newFakeT(t, "next")
	framework.Use(first, c)
	provoke(c, "reconciler")
	g.Eventually(op.Err).Should(HaveOccurred())
	g.Expect(first.end()).To(ConsistOf(ContainSubstring("again and again")))

	framework.Use(next, c)
	g.Eventually(attempts.Load).Should(BeNumerically(">", attempts.Load()+1))
	g.Expect(next.end()).To(BeEmpty(), "the retries are the same failure")

	g.Expect(op.Restart(ctx)).To(Succeed())
	g.Eventually(attempts.Load).Should(BeNumerically(">", attempts.Load()+1))
	g.Expect(op.Stop(ctx)).To(failWith("again and again"), "what no test was told comes out of Stop")
}

func TestExpectedPanic(t *testing.T) {
	g, _, c := borrow(t, widgetPool)
	op := startOperator(t, c, panicky())
	comes, stays := newFakeT(t, "comes"), newFakeT(t, "stays-away")
	framework.ExpectPanic(comes, op, "boom in admission")
	framework.ExpectPanic(stays, op, "never")
	provoke(c, "admission")
	g.Expect(comes.end()).To(BeEmpty())
	g.Expect(stays.end()).To(ConsistOf(ContainSubstring("none came")))
	g.Expect(op.Err()).To(Succeed())
}

type follower struct{ started, warmed atomic.Int32 }

func (*follower) NeedLeaderElection() bool { return false }

func (f *follower) Start(context.Context) error {
	f.started.Add(1)
	return nil
}

func (f *follower) Warmup(context.Context) error {
	f.warmed.Add(1)
	return nil
}

func TestRunnablesKeepTheirInterfaces(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	var everywhere follower
	var leading atomic.Int32
	startOperator(t, c, operator.Config{Replicas: 3, Setup: all(
		func(_ context.Context, mgr manager.Manager) error { return mgr.Add(&everywhere) },
		running(func(context.Context) error {
			leading.Add(1)
			return nil
		}))})
	g.Eventually(func() []int32 { return []int32{everywhere.started.Load(), everywhere.warmed.Load(), leading.Load()} }).Should(Equal([]int32{3, 3, 1}))
}

func TestGo(t *testing.T) {
	takeTurn(t)
	g := NewWithT(t)
	for want, fn := range map[string]func(context.Context){
		"boom in task":   func(context.Context) { panicOn("task", "task") },
		"runtime.Goexit": func(context.Context) { runtime.Goexit() },
		"at the end": func(ctx context.Context) {
			<-ctx.Done()
			panic("at the end")
		},
	} {
		test := newFakeT(t, "go")
		if task := framework.Go(test, fn); want != "at the end" {
			task.Wait()
			g.Expect(test.Failed()).To(BeTrue())
		}
		g.Expect(test.end()).To(ConsistOf(And(containAll(want, "goroutine "), MatchRegexp(`at \S+/panic_test.go:\d+`))))
	}
}
