package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/await"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

func count(name string, n int) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceName("count/" + name): *resource.NewQuantity(int64(n), resource.DecimalSI)}
}

func quota(namespace string, hard corev1.ResourceList) *corev1.ResourceQuota {
	return &corev1.ResourceQuota{ObjectMeta: named(namespace, "limit"), Spec: corev1.ResourceQuotaSpec{Hard: hard}}
}

func TestPlainControllerManagerStalls(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	doomed, dir := testkit.CRD(group, "Doomed"), t.TempDir()
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(doomed))).To(Succeed())
	proxy := framework.Proxy(t, c.RESTConfig())
	doomeds := fault.Match{Resource: doomed.Name}
	late := framework.Inject(t, proxy, fault.Latency{Match: doomeds, Delay: time.Hour})
	defer must(child.Start(child.Spec{Path: realBinaries().ControllerManager, Log: filepath.Join(dir, "log"), Args: []string{
		"--kubeconfig=" + writeFile(dir, "config", string(proxy.Kubeconfig())), "--controllers=resourcequota", "--leader-elect=false", "--secure-port=0", "-v=2",
	}})).Kill()

	// The CRD goes after both discoveries of the start, and before its informer has listed.
	g.Expect(late.WaitHit(ctx)).To(Succeed())
	g.Eventually(os.ReadFile).WithArguments(filepath.Join(dir, "log")).Should(ContainSubstring("updated resources from discovery"))
	g.Expect(c.UninstallCRDs(ctx, crdinstall.Objects(doomed))).To(Succeed())
	g.Expect(late.Remove(ctx)).To(Succeed())
	framework.Create(t, c, quota("default", count("configmaps", 0)))
	g.Eventually(func() int {
		return len(slices.DeleteFunc(proxy.Requests(), func(r fault.Request) bool { return !doomeds.Matches(r) || r.Verb != "list" || r.Code != 404 }))
	}).Should(BeNumerically(">=", 2))
	g.Expect(await.Quota(briefly(t), c.RESTConfig(), key("default", "limit"), count("configmaps", 0))).
		To(failWith("hard: count/configmaps=0", "used: none", "expected: count/configmaps=0"))
	g.Expect(c.Client().Create(ctx, configMap("over-quota"))).To(Succeed(), "the quota should have refused this")
}

// expectQuotaWorks takes a fresh quota of one object through its life.
func expectQuotaWorks(t *testing.T, c *cluster.Cluster, name string, object func(namespace, name string) client.Object) {
	t.Helper()
	g, ctx, namespace := NewWithT(t), t.Context(), framework.Namespace(t, c)
	used := func(n int) {
		g.Expect(await.Quota(ctx, c.RESTConfig(), key(namespace, "limit"), count(name, n))).To(Succeed())
	}
	g.Expect(c.Client().Create(ctx, quota(namespace, count(name, 1)))).To(Succeed())
	used(0)
	g.Expect(c.Client().Create(ctx, object(namespace, "first"))).To(Succeed())
	used(1)
	g.Expect(c.Client().Create(ctx, object(namespace, "second"))).To(failWith("exceeded quota"))
	g.Expect(c.Client().Delete(ctx, object(namespace, "first"))).To(Succeed())
	used(0)
	g.Expect(c.Client().Create(ctx, object(namespace, "second"))).To(Succeed())
}

func aSecret(namespace, name string) client.Object {
	return &corev1.Secret{ObjectMeta: named(namespace, name)}
}

func TestQuotasWorkAcrossCRDChanges(t *testing.T) {
	g, ctx, c := borrow(t, managedPool)
	for round := range testkit.Volume(2, 200) {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			one := testkit.CRD(group, "Round")
			g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(one))).To(Succeed())
			expectQuotaWorks(t, c, one.Name, func(namespace, name string) client.Object { return testkit.Object(one, namespace, name) })
			g.Expect(c.UninstallCRDs(ctx, crdinstall.Objects(one))).To(Succeed())
			expectQuotaWorks(t, c, "secrets", aSecret)
		})
	}
}

func ownedBy(g *WithT, c *cluster.Cluster, owner client.Object, dependent *corev1.ConfigMap) *corev1.ConfigMap {
	g.Expect(c.Client().Create(context.Background(), owner)).To(Succeed())
	g.Expect(controllerutil.SetControllerReference(owner, dependent, c.Scheme())).To(Succeed())
	g.Expect(c.Client().Create(context.Background(), dependent)).To(Succeed())
	return dependent
}

func TestDeletionWithACustomOwner(t *testing.T) {
	g, ctx, c := borrow(t, managedPool)
	cl, one := c.Client(), testkit.CRD(group, "Owner")
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(one))).To(Succeed())
	expectNoProbes(t, c)
	remove := func(policy metav1.DeletionPropagation, dependent *corev1.ConfigMap) client.Object {
		owner := testkit.Object(one, "default", dependent.Name)
		ownedBy(g, c, owner, dependent)
		// The collector orphans or awaits only the dependents that it has seen. Once
		// it has collected a later ConfigMap, it has seen this one.
		marker := configMap("marker")
		marker.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Secret", Name: "none", UID: "none"}}
		g.Expect(cl.Create(ctx, marker)).To(Succeed())
		g.Eventually(get(cl, marker)).Should(beNotFound())
		g.Expect(cl.Delete(ctx, owner, client.PropagationPolicy(policy))).To(Succeed())
		return owner
	}

	background := configMap("background")
	remove(metav1.DeletePropagationBackground, background)
	g.Eventually(get(cl, background)).Should(beNotFound())

	orphan := configMap("orphan")
	g.Eventually(get(cl, remove(metav1.DeletePropagationOrphan, orphan))).Should(beNotFound())
	var kept corev1.ConfigMap
	g.Expect(cl.Get(ctx, key("default", "orphan"), &kept)).To(Succeed())
	g.Expect(kept.OwnerReferences).To(BeEmpty())

	foreground := finalized("default", "foreground")
	owner := remove(metav1.DeletePropagationForeground, foreground)
	g.Eventually(func() (*metav1.Time, error) {
		err := cl.Get(ctx, key("default", "foreground"), foreground)
		return foreground.DeletionTimestamp, err
	}).ShouldNot(BeNil())
	g.Expect(get(cl, owner)()).To(Succeed(), "the owner waits for its dependent")
	startOperator(t, c, operator.Config{Setup: finalizing})
	g.Eventually(get(cl, owner)).Should(beNotFound())
}

func TestCRDsChangedBehindOurBackHeal(t *testing.T) {
	g, ctx, c := borrow(t, managedPool)
	one := testkit.CRD(group, "Sneaky")
	starts := func() int {
		return strings.Count(string(must(os.ReadFile(filepath.Join(c.LogDir(), "kube-controller-manager.log")))), `"Golang settings"`)
	}
	before, options := starts(), envtest.CRDInstallOptions{CRDs: []*crd{one}}
	must(envtest.InstallCRDs(own(t, c.RESTConfig()), options))
	owner := testkit.Object(one, "default", "owner")
	dependent := ownedBy(g, c, owner, configMap("dependent"))
	g.Expect(c.Client().Delete(ctx, owner)).To(Succeed())
	g.Eventually(get(c.Client(), dependent)).Should(beNotFound())
	g.Expect(starts()).To(BeNumerically(">", before), "by a restart, not by the next discovery round")

	before = starts()
	g.Expect(envtest.UninstallCRDs(own(t, c.RESTConfig()), options)).To(Succeed())
	g.Eventually(starts).Should(BeNumerically(">", before))
	expectQuotaWorks(t, c, "secrets", aSecret)
}

func TestUnservedConversionDoesNotHangTheControllers(t *testing.T) {
	takeTurn(t)
	g, ctx, cfg := NewWithT(t), t.Context(), widgetConfig()
	// With v1 stored, the controllers' preferred v2 needs conversion.
	widgets := must(crdinstall.Load(ctx, crdinstall.Paths(cfg.Env.CRDDirectoryPaths...)))[0].Object
	widgets.Spec.Versions[0].Storage, widgets.Spec.Versions[1].Storage = true, false
	cfg.Env.CRDDirectoryPaths, cfg.Env.CRDs = nil, []*crd{widgets}
	cfg.Controllers = []string{cluster.CommonControllers, "job"}
	c := start(t, cfg)
	op := startOperator(t, c, operator.Config{Setup: widgetWebhooks(nil)})
	owner := &v2.Widget{ObjectMeta: named("default", "owner")}
	dependent := ownedBy(g, c, owner, configMap("dependent"))
	g.Expect(op.Stop(ctx)).To(Succeed())

	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(testkit.CRD(group, "Later")))).To(Succeed())
	expectQuotaWorks(t, c, "secrets", aSecret)

	startOperator(t, c, operator.Config{Setup: widgetWebhooks(nil)})
	g.Expect(c.Client().Delete(ctx, owner)).To(Succeed())
	g.Eventually(get(c.Client(), dependent)).Should(beNotFound())
}

func TestPodsThatTheControllersDeleteGoWithoutTheirNode(t *testing.T) {
	g, ctx, c := borrow(t, managedPool)
	cl, owner := c.Client(), configMap("owner")
	g.Expect(errors.Join(cl.Create(ctx, owner), cl.Create(ctx, &corev1.Node{ObjectMeta: named("", "present")}))).To(Succeed())
	bound := func(name, node string, owners ...client.Object) *corev1.Pod {
		pod := newPod(name, "")
		pod.Spec.NodeName = node
		for _, owner := range owners {
			g.Expect(controllerutil.SetControllerReference(owner, pod, c.Scheme())).To(Succeed())
		}
		g.Expect(cl.Create(ctx, pod)).To(Succeed())
		return pod
	}
	stranded, placed, unowned := bound("stranded", "absent", owner), bound("placed", "present", owner), bound("unowned", "absent")
	g.Expect(errors.Join(cl.Delete(ctx, unowned), cl.Delete(ctx, owner))).To(Succeed())
	g.Eventually(get(cl, stranded)).Should(beNotFound())
	framework.Settle(t, c)
	for _, pod := range []*corev1.Pod{placed, unowned} {
		g.Eventually(func() (*metav1.Time, error) {
			err := cl.Get(ctx, client.ObjectKeyFromObject(pod), pod)
			return pod.DeletionTimestamp, err
		}).ShouldNot(BeNil(), "%s waits for a kubelet, as on envtest", pod.Name)
	}
}
