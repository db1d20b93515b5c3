package integration

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

// reconciling adds a controller that calls fn for each object of a kind.
func reconciling(kind client.Object, fn func(ctx context.Context, cl client.Client, name string)) setup {
	return func(_ context.Context, mgr manager.Manager) error {
		return builder.ControllerManagedBy(mgr).For(kind).Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			fn(ctx, mgr.GetClient(), req.Name)
			return reconcile.Result{}, nil
		}))
	}
}

func idle(kind client.Object) setup {
	return reconciling(kind, func(context.Context, client.Client, string) {})
}

func running(fn func(context.Context) error) setup {
	return func(_ context.Context, mgr manager.Manager) error { return mgr.Add(manager.RunnableFunc(fn)) }
}

func TestStartWaitsForControllers(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	framework.Create(t, c, configMap("a"))
	proxy := framework.Proxy(t, c.RESTConfig())
	hold := framework.Inject(t, proxy, fault.HoldEvents{Match: fault.Match{Resource: "configmaps"}})
	cfg := operator.Config{Setup: idle(&corev1.ConfigMap{}), RESTConfig: proxy.RESTConfig()}
	g.Expect(second(operator.Start(briefly(t), c, cfg))).To(failWith("waiting for controller configmap"))

	// A cache that Setup asks for is awaited by the manager itself.
	indexed := cfg
	indexed.Setup = func(ctx context.Context, mgr manager.Manager) error {
		return second(mgr.GetCache().GetInformer(ctx, &corev1.ConfigMap{}))
	}
	g.Expect(second(operator.Start(briefly(t), c, indexed))).To(And(failWith("its caches to sync"), Not(failWith("has not ended"))))
	g.Expect(hold.Remove(ctx)).To(Succeed())
	startOperator(t, c, cfg)
}

func TestManagerThatCannotStartSaysWhy(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	own := errors.New("its own error")
	for want, cfg := range map[string]operator.Config{
		"its own error":      {Setup: func(context.Context, manager.Manager) error { return own }},
		"panic in the Setup": {Setup: func(context.Context, manager.Manager) error { panic("oops") }},
		"runnable":           {Setup: running(func(context.Context) error { return own })},
		"not installed":      {Setup: idle(&v2.Widget{})},
		"invalid port":       {Setup: all(), Options: func(o *manager.Options) { o.HealthProbeBindAddress = "127.0.0.1:99999" }},
	} {
		g.Expect(second(operator.Start(ctx, c, cfg))).To(And(failWith(want), Not(MatchError(context.DeadlineExceeded))))
	}

	test, exit := newFakeT(t, "exits"), make(chan error)
	op := startOperator(test, c, operator.Config{Setup: running(func(context.Context) error { return <-exit })})
	exit <- own
	g.Eventually(op.Err).Should(MatchError(own))
	g.Expect(test.end()).To(ConsistOf(containAll("the manager exited", "its own error")))
}

func TestOperatorLogs(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	test, users := newFakeT(t, "logs"), &transcript{}
	loggers := make(chan logr.Logger, 1)
	op := startOperator(test, c, operator.Config{
		Options: func(o *manager.Options) { o.Logger = logs.Lines(9, users.add) },
		Setup: reconciling(&corev1.Secret{}, func(ctx context.Context, _ client.Client, name string) {
			logf.FromContext(ctx).Info("hello", "to", name)
			logf.FromContext(ctx).V(8).Info("fine print")
			loggers <- logf.FromContext(ctx)
		}),
	})
	g.Expect(c.Client().Create(t.Context(), &corev1.Secret{ObjectMeta: named("default", "world")})).To(Succeed())
	var log logr.Logger
	g.Eventually(loggers).Should(Receive(&log))
	g.Expect(op.Logs()).To(ContainElement(containAll("hello", `"to"="world"`)))
	g.Expect(test.end()).To(BeEmpty())
	log.Info("too late")
	g.Expect(test.log.text()).To(And(ContainSubstring("hello"), Not(ContainSubstring("too late")), Not(ContainSubstring("diagnostics"))))
	g.Expect(users.text()).To(containAll("hello", "fine print", "too late"))
}

// Not parallel: it counts the process's goroutines and descriptors.
func TestRestartsLeakNothing(t *testing.T) {
	g, c := NewWithT(t), framework.Take(t, widgetPool)
	var setups atomic.Int32
	op := startOperator(t, c, operator.Config{Setup: all(widgetWebhooks(nil), idle(&v2.Widget{}), idle(&corev1.ConfigMap{}),
		func(_ context.Context, mgr manager.Manager) error {
			setups.Add(1)
			mgr.GetEventRecorder("test")
			return nil
		})})
	restart := func(times int) {
		for range times {
			tally.operators.Add(1)
			g.Expect(op.Restart(t.Context())).To(Succeed())
			expectWidgetWebhooks(t, c)
		}
	}
	restart(3)
	goroutines, open := runtime.NumGoroutine(), descriptors("")
	times := testkit.Volume(15, 220) // more than the margin of 10 below, so that one leak for each restart shows
	restart(times)
	g.Expect(setups.Load()).To(BeEquivalentTo(times + 4))
	g.Eventually(runtime.NumGoroutine).Should(BeNumerically("<", goroutines+10))
	g.Eventually(func() int { return descriptors("") }).Should(BeNumerically("<", open+10))

	g.Expect(op.Stop(t.Context())).To(Succeed())
	g.Expect(op.Restart(t.Context())).To(failWith("has been stopped"))
	startOperator(t, c, operator.Config{Setup: widgetWebhooks(nil)})
	expectWidgetWebhooks(t, c)
}

const readerRBAC = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: manager, namespace: system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader}
rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
subjects: [{kind: ServiceAccount, name: manager, namespace: system}, {kind: User, name: alice}]
`

func TestABindingToAnAggregatedRoleGrantsItsParts(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	viewer := strings.Replace(readerRBAC, "kind: ClusterRole, name: reader", "kind: ClusterRole, name: view", 1)
	restricted := framework.Bind(t, c, operator.RBAC{Paths: []string{writeFile(t.TempDir(), "rbac.yaml", viewer)}})
	account := must(client.New(restricted, client.Options{}))
	g.Expect(c.Reset(ctx)).To(Succeed())
	g.Expect(account.List(ctx, &corev1.PodList{})).To(Succeed())
	g.Expect(account.List(ctx, &corev1.SecretList{})).To(MatchError(ContainSubstring("cannot list")))
}

func TestMissingVerbFailsTheTest(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	paths := []string{writeFile(t.TempDir(), "rbac.yaml", strings.ReplaceAll(readerRBAC, "\n", "\r\n"))}
	framework.Create(t, c, configMap("a"))
	for user, rbac := range map[string]operator.RBAC{"system:serviceaccount:system:manager": {Paths: paths}, "alice": {Paths: paths, User: "alice"}} {
		restricted := framework.Bind(t, c, rbac)
		g.Expect(second(operator.Start(ctx, c, operator.Config{RESTConfig: restricted, Setup: idle(&corev1.Secret{})}))).
			To(And(failWith(user, `resource "secrets"`), Not(MatchError(context.DeadlineExceeded))))

		test := newFakeT(t, "denied")
		op := startOperator(test, c, operator.Config{RESTConfig: restricted, Replicas: 2, Setup: reconciling(&corev1.ConfigMap{},
			func(ctx context.Context, cl client.Client, name string) {
				if name == "later" {
					_ = cl.Delete(ctx, configMap(name))
				}
			})})
		framework.Create(test, c, configMap("later"))
		g.Eventually(op.Err).Should(HaveOccurred())
		g.Expect(test.end()).To(ConsistOf(containAll(user, `cannot delete resource "configmaps"`)))
		g.Expect(test.log.text()).To(MatchRegexp(`RBAC does not let the operator delete configmaps\n +controller .* tried to delete ConfigMap default/later`))
	}
}
