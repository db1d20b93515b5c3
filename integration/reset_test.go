package integration

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	v1 "github.com/steadyenv/steadyenv/examples/api/v1"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

func reset(g *WithT, c *cluster.Cluster) {
	g.THelper()
	tally.resets.Add(1)
	g.Expect(cluster.Rewind(context.Background(), c)).To(Succeed())
}

func TestResetUndoesEveryKindOfChange(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	cl := c.Client()
	removed, edited, added := testkit.CRD(group, "Removed"), testkit.CRD(group, "Edited"), testkit.CRD("added."+group, "Added")
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(removed, edited))).To(Succeed())
	changed, deleted, replaced, custom := configMap("changed"), configMap("deleted"), configMap("replaced"), testkit.Object(removed, "default", "a")
	for _, obj := range []client.Object{changed, deleted, replaced, custom} {
		g.Expect(cl.Create(ctx, obj)).To(Succeed())
	}
	g.Expect(c.Checkpoint(ctx)).To(Succeed())

	stuck := configMap("stuck")
	stuck.Finalizers = []string{"test.steadyenv.io/keep"}
	service := func() *corev1.Service {
		return &corev1.Service{ObjectMeta: named("default", "fixed"), Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeNodePort, ClusterIP: "10.0.0.77", Ports: []corev1.ServicePort{{Port: 80, NodePort: 30077}},
		}}
	}
	changed.Data = map[string]string{"a": "b"}
	stricter := edited.DeepCopy()
	stricter.Spec.Versions[0].Schema.OpenAPIV3Schema.Required = []string{"size"}
	for _, err := range []error{
		cl.Update(ctx, changed), cl.Delete(ctx, deleted), cl.Delete(ctx, replaced), cl.Create(ctx, configMap("replaced")),
		cl.Create(ctx, stuck), cl.Delete(ctx, stuck), cl.Create(ctx, service()),
		c.UninstallCRDs(ctx, crdinstall.Objects(removed)), c.InstallCRDs(ctx, crdinstall.Objects(stricter, added)),
		cl.Create(ctx, testkit.Object(added, "default", "a")),
	} {
		g.Expect(err).To(Succeed())
	}
	configMaps := clientset(t, c.RESTConfig()).CoreV1().ConfigMaps("default")
	w := must(configMaps.Watch(ctx, metav1.ListOptions{ResourceVersion: must(configMaps.List(ctx, metav1.ListOptions{})).ResourceVersion}))
	defer w.Stop()

	reset(g, c)

	// Version 0 reads the server's cache as it is.
	g.Expect(must(configMaps.List(ctx, metav1.ListOptions{ResourceVersion: "0"})).Items).To(ConsistOf(
		And(HaveField("UID", changed.UID), HaveField("Data", BeEmpty())), HaveField("UID", deleted.UID), HaveField("UID", replaced.UID)))
	var events []string
	for range 5 {
		var e watch.Event
		g.Eventually(w.ResultChan()).Should(Receive(&e))
		events = append(events, fmt.Sprint(e.Type, " ", e.Object.(client.Object).GetName()))
	}
	g.Expect(events).To(ConsistOf("MODIFIED changed", "ADDED deleted", "DELETED replaced", "ADDED replaced", "DELETED stuck"))
	g.Expect(get(cl, custom)()).To(Succeed())
	g.Expect(cl.Create(ctx, testkit.Object(edited, "default", "a"))).To(Succeed())
	g.Expect(cl.Create(ctx, service())).To(Succeed())
	g.Expect(must(clientset(t, c.RESTConfig()).ServerGroups()).Groups).NotTo(ContainElement(HaveField("Name", added.Spec.Group)))
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(added))).To(Succeed())
	g.Expect(cl.Create(ctx, testkit.Object(added, "default", "a"))).To(Succeed())
}

func TestAdmissionAgreesRightAfterReset(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	cl := c.Client()
	asAlice := c.RESTConfig()
	asAlice.Impersonate = rest.ImpersonationConfig{UserName: "alice"}
	alice := clientFor(t, asAlice)
	dryRun := func(cl client.Client, obj client.Object) func() error {
		return func() error { return cl.Create(ctx, obj.DeepCopyObject().(client.Object), client.DryRunAll) }
	}
	pod := &corev1.Pod{ObjectMeta: named("default", "a"), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
	urgent := pod.DeepCopy()
	urgent.Spec.PriorityClassName = "urgent"
	nowhere := admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "default", Name: "none"}}
	none := corev1.ResourceList{"configmaps": resource.MustParse("0")}
	create := func(objs ...client.Object) {
		for _, obj := range objs {
			g.Expect(cl.Create(ctx, obj)).To(Succeed())
		}
	}
	for name, s := range map[string]struct {
		change  func()
		request func() error
		rounds  int
	}{
		"RBAC": {func() {
			create(&rbacv1.ClusterRoleBinding{
				ObjectMeta: named("", "alice"), Subjects: []rbacv1.Subject{{Kind: "User", Name: "alice"}},
				RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
			})
		}, dryRun(alice, configMap("a")), 20},
		"mutating":   {func() { create(mutatingHooks("a", nowhere, "configmaps")) }, dryRun(cl, configMap("a")), 20},
		"validating": {func() { create(validatingHooks("a", nowhere, "configmaps")) }, dryRun(cl, configMap("a")), 20},
		"namespace": {func() { create(&corev1.Namespace{ObjectMeta: named("", "a")}) },
			dryRun(cl, &corev1.ConfigMap{ObjectMeta: named("a", "a")}), 5},
		"namespace labels": {func() {
			patch := `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`
			g.Expect(cl.Patch(ctx, &corev1.Namespace{ObjectMeta: named("", "default")}, client.RawPatch("application/merge-patch+json", []byte(patch)))).To(Succeed())
		}, dryRun(cl, pod), 10},
		"quota": {func() {
			quota := &corev1.ResourceQuota{ObjectMeta: named("default", "a"), Spec: corev1.ResourceQuotaSpec{Hard: none}}
			create(quota)
			quota.Status = corev1.ResourceQuotaStatus{Hard: none, Used: none}
			g.Expect(cl.Status().Update(ctx, quota)).To(Succeed())
		}, dryRun(cl, configMap("a")), 10},
		"priority": {func() { create(&schedulingv1.PriorityClass{ObjectMeta: named("", "urgent")}) }, dryRun(cl, urgent), 10},
		"policy": {func() {
			create(&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: named("", "a"), Spec: admissionv1.ValidatingAdmissionPolicySpec{
				MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: creates("configmaps")[0]}}},
				Validations:      []admissionv1.Validation{{Expression: "false"}},
			}}, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: named("", "a"), Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
				PolicyName: "a", ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
			}})
		}, dryRun(cl, configMap("a")), 1},
	} {
		allowed := func() bool { return s.request() == nil }
		before := allowed()
		for range testkit.Volume(1+s.rounds/5, 10*s.rounds) {
			s.change()
			g.Eventually(allowed).Should(Equal(!before), name)
			reset(g, c)
			g.Expect(allowed()).To(Equal(before), name)
		}
	}
}

func TestResetWithControllersKeepsRestoredDependents(t *testing.T) {
	g, ctx, c := borrow(t, managedPool)
	owner, dependent := configMap("owner"), configMap("dependent")
	g.Expect(c.Client().Create(ctx, owner)).To(Succeed())
	g.Expect(controllerutil.SetOwnerReference(owner, dependent, c.Scheme())).To(Succeed())
	g.Expect(c.Client().Create(ctx, dependent)).To(Succeed())
	g.Expect(c.Checkpoint(ctx)).To(Succeed())
	for range 2 {
		g.Expect(c.Client().Delete(ctx, owner)).To(Succeed())
		g.Eventually(get(c.Client(), dependent)).Should(beNotFound())
		reset(g, c)
		framework.Settle(t, c) // the collector has had its chance
		g.Expect(get(c.Client(), dependent)()).To(Succeed())
	}
}

func TestResetAndOperators(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	var setups atomic.Int32
	var writing atomic.Bool
	startOperator(t, c, operator.Config{Setup: func(_ context.Context, mgr manager.Manager) error {
		writing.Store(setups.Add(1) == 1)
		return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			var writers sync.WaitGroup
			for range 8 {
				writers.Go(func() {
					for ctx.Err() == nil && writing.Load() {
						_ = mgr.GetClient().Create(context.WithoutCancel(ctx), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "restless-"}})
					}
				})
			}
			writers.Wait()
			return nil
		}))
	}})
	g.Eventually(func() error { return cluster.Rewind(ctx, c) }).Should(failWith("keeps writing", "configmaps/default/restless-", "as Reset does"))

	framework.Reset(t, c)
	g.Expect(setups.Load()).To(BeEquivalentTo(2))
	var list corev1.ConfigMapList
	g.Expect(c.Client().List(ctx, &list, client.InNamespace("default"))).To(Succeed())
	g.Expect(list.Items).To(BeEmpty())
}

// The server's cache of v1 cannot take a deletion while nobody converts it.
func TestResetWhileConversionIsDown(t *testing.T) {
	g, _, c := borrow(t, widgetPool)
	var stale atomic.Int32
	var resetting atomic.Bool
	startOperator(t, c, operator.Config{Setup: all(widgetWebhooks(nil), func(ctx context.Context, mgr manager.Manager) error {
		afterReset := resetting.Load()
		return reconciling(&v1.Widget{}, func(context.Context, client.Client, string) {
			if afterReset {
				stale.Add(1)
			}
		})(ctx, mgr)
	})})
	expectWidgetWebhooks(t, c)
	resetting.Store(true)
	framework.Reset(t, c)
	framework.Settle(t, c) // whatever the new informer has listed has been reconciled
	g.Expect(stale.Load()).To(BeZero())
	cached := must(clientset(t, c.RESTConfig()).RESTClient().Get().AbsPath("/apis/examples.steadyenv.io/v1/widgets").Param("resourceVersion", "0").DoRaw(t.Context()))
	g.Expect(string(cached)).To(ContainSubstring(`"items":[]`))
}

func TestManyResets(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	for range testkit.Volume(10, 360) {
		g.Expect(c.Client().Create(ctx, &corev1.Namespace{ObjectMeta: named("", "again")})).To(Succeed())
		g.Expect(c.Client().Create(ctx, &corev1.ConfigMap{ObjectMeta: named("again", "again")})).To(Succeed())
		reset(g, c)
	}
}

// A server that is not told of a compaction keeps serving old states from its cache.
func TestResetReleasesHistory(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	old := configMap("old")
	g.Expect(c.Client().Create(ctx, old)).To(Succeed())
	configMaps := clientset(t, c.RESTConfig()).CoreV1().ConfigMaps("default")
	listOld := func() error {
		return second(configMaps.List(ctx, metav1.ListOptions{ResourceVersion: old.ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchExact}))
	}
	reset(g, c)
	g.Expect(listOld()).To(Succeed())
	g.Expect(c.Client().Create(ctx, configMap("new"))).To(Succeed())
	reset(g, c)
	g.Eventually(listOld).WithPolling(250 * time.Millisecond).Should(MatchError(apierrors.IsResourceExpired, "expired"))
}

func TestPoolIsBoundedAndReplaces(t *testing.T) {
	takeTurn(t)
	g, ctx := NewWithT(t), t.Context()
	pool := cluster.NewPool(1, func() cluster.Config { return cluster.Config{} })
	defer func() { g.Expect(pool.Stop(ctx)).To(Succeed()) }()
	first := must(pool.Take(ctx))
	g.Expect(second(pool.Take(briefly(t)))).To(MatchError(context.DeadlineExceeded))
	g.Expect(first.Client().Create(ctx, configMap("fixture"))).To(Succeed())
	g.Expect(first.Checkpoint(ctx)).To(Succeed())
	g.Expect(pool.Release(ctx, first)).To(Succeed())
	g.Expect(pool.Release(ctx, first)).To(failWith("not on loan"))

	test := newFakeT(t, "kills")
	again := framework.Take(test, pool)
	g.Expect(again).To(BeIdenticalTo(first))
	g.Expect(get(again.Client(), configMap("fixture"))()).To(beNotFound())
	kill(g, again, "etcd")
	g.Eventually(again.Err).Should(HaveOccurred())
	g.Expect(test.end()).To(ConsistOf(ContainSubstring("etcd exited")))

	replacement := must(pool.Take(ctx))
	g.Expect(replacement.Client().Create(ctx, configMap("fixture"))).To(Succeed())
	g.Expect(second(cluster.NewPool(0, nil).Take(ctx))).To(failWith("at least 1"))
}
