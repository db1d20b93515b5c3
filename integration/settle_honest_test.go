package integration

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

// timedMap is a ConfigMap whose values must be durations, which the server does not know.
type timedMap struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Data              map[string]metav1.Duration `json:"data"`
}

type timedMapList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []timedMap `json:"items"`
}

// Nothing changes these objects, so their copies can be shallow.
func (m *timedMap) DeepCopyObject() runtime.Object     { return ptr.To(*m) }
func (l *timedMapList) DeepCopyObject() runtime.Object { return ptr.To(*l) }

// misreading has an informer of timedMaps, and answers each with a Secret.
func misreading(_ context.Context, mgr manager.Manager) error {
	scheme, cfg := runtime.NewScheme(), rest.CopyConfig(mgr.GetConfig())
	scheme.AddKnownTypeWithName(corev1.SchemeGroupVersion.WithKind("ConfigMap"), &timedMap{})
	scheme.AddKnownTypeWithName(corev1.SchemeGroupVersion.WithKind("ConfigMapList"), &timedMapList{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	cfg.APIPath, cfg.GroupVersion, cfg.NegotiatedSerializer = "/api", &corev1.SchemeGroupVersion, serializer.NewCodecFactory(scheme).WithoutConversion()
	source := toolscache.NewFilteredListWatchFromClient(must(rest.RESTClientFor(cfg)), "configmaps", "default", func(*metav1.ListOptions) {})
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		informer := toolscache.NewSharedInformer(source, &timedMap{}, 0)
		_, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(o any) {
			_, _ = ensure(ctx, mgr.GetClient(), secret(o.(*timedMap).Name))
		}})
		informer.RunWithContext(ctx)
		return err
	}))
}

func TestSettleFailsWhileAnInformerCannotDecodeAnObject(t *testing.T) {
	t.Parallel()
	bad := func() *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: named("default", "bad"), Data: map[string]string{"linger": "1d"}}
	}
	t.Run("in this process", func(t *testing.T) {
		g, ctx, c := borrow(t, plainPool)
		startOperator(t, c, operator.Config{Setup: misreading})
		framework.Settle(t, c)
		framework.Create(t, c, bad(), configMap("good"))
		g.Expect(operator.Settle(ctx, c)).To(failWith("sees no configmaps", `unknown unit "d" in duration "1d"`))

		g.Expect(c.Client().Delete(ctx, bad())).To(Succeed())
		framework.Settle(t, c)
		g.Expect(get(c.Client(), secret("good"))()).To(Succeed())
	})
	t.Run("in a binary", func(t *testing.T) {
		g, ctx, c := borrow(t, plainPool)
		framework.Create(t, c, bad())
		framework.ExecOperator(t, c, inRole("misreader"))
		g.Expect(operator.Settle(ctx, c)).To(failWith("sees no configmaps", "again and again"))
	})
}

// This test is not parallel, so that no other test meets its manager.
func TestSettleRefusesWhatItCannotSee(t *testing.T) {
	g, ctx, c := NewWithT(t), t.Context(), framework.Take(t, plainPool)
	framework.Settle(t, c)
	g.Expect(operator.FastForward(ctx, time.Hour, c)).To(failWith("no operator", "StartOperator"))

	var options manager.Options
	options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", ptr.To(true)
	mgr := must(manager.New(own(t, c.RESTConfig()), options))
	g.Expect(echo(nil)(ctx, mgr)).To(Succeed())
	framework.Go(t, func(ctx context.Context) { _ = mgr.Start(ctx) })
	framework.Create(t, c, configMap("a"))
	g.Eventually(get(c.Client(), secret("a"))).Should(Succeed())
	g.Expect(operator.Settle(ctx, c)).To(failWith("has started a manager", "StartOperator"))

	startOperator(t, c, operator.Config{Setup: parking(0)})
	g.Expect(operator.Settle(ctx, c)).To(failWith("has started a manager"), "beside an operator too")
}

func TestAGoroutineThatOutlastsItsTimeExemptsNoOther(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	var delay atomic.Int64
	startOperator(t, c, operator.Config{Setup: all(parking(600), func(life context.Context, mgr manager.Manager) error {
		return inBackground(func(context.Context) {
			select {
			case <-time.After(time.Duration(delay.Load())):
			case <-life.Done():
			}
		})(life, mgr)
	})})
	delay.Store(int64(time.Hour))
	framework.Create(t, c, configMap("slow"))
	framework.Settle(t, c)
	delay.Store(int64(200 * time.Millisecond))
	framework.Create(t, c, configMap("quick"))
	framework.Settle(t, c)
	g.Expect(get(c.Client(), secret("quick"))()).To(Succeed())
}

func TestWritesAndRequestsOutlastTheHistory(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	op := startOperator(t, c, operator.Config{Setup: echo(nil)})
	framework.Create(t, c, configMap("a"))
	framework.Settle(t, c)
	writes, requests := op.Writes(), fault.Requests(op)
	g.Expect(writes).To(ConsistOf(HaveField("Reconcile", ContainSubstring("default/a"))))
	big := &corev1.ConfigMap{ObjectMeta: named("kube-public", "big")}
	framework.Create(t, c, big)
	for i := range 15 {
		big.Data = map[string]string{"text": strings.Repeat(fmt.Sprint(i%10), 900_000)}
		g.Expect(c.Client().Update(ctx, big)).To(Succeed())
	}
	framework.Settle(t, c)
	g.Expect(op.Writes()).To(Equal(writes))
	g.Expect(fault.Requests(op)).To(Equal(requests))
}

func TestSettleFollowsTheBackOffOfAClientGoQueue(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	op := startOperator(t, c, operator.Config{Setup: clientGoController(func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		return ensure(ctx, cl, secret(name))
	})})
	creates := fault.Match{Verb: "create", Resource: "secrets"}
	framework.Inject(t, op, fault.Fail{Match: creates, Times: 8})
	framework.Create(t, c, configMap("a"))
	framework.Settle(t, c)
	g.Expect(get(c.Client(), secret("a"))()).To(Succeed())

	framework.Inject(t, op, fault.Fail{Match: creates, Message: "for good"})
	framework.Create(t, c, configMap("b"))
	g.Expect(operator.Settle(ctx, c)).To(And(MatchError(operator.ErrFailing), failWith("create secrets default/b", "for good")))
	framework.ExpectReconcileError(t, op, "for good")
	framework.Settle(t, c)
}
