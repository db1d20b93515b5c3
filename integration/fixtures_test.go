package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

func TestNamespaceForAnyTestName(t *testing.T) {
	g, _, managed := borrow(t, managedPool)
	plain := framework.Take(t, plainPool)
	for name, prefix := range map[string]string{"TestFoo/bar baz_#01": "testfoo-bar-baz-01-", "日本語": "test-", "": "suite-", strings.Repeat("long-", 50): "long-long-"} {
		test := newFakeT(t, "")
		test.name = name
		namespace := framework.Namespace(test, plain, managed)
		g.Expect(namespace).To(And(HavePrefix(prefix), Not(Equal(framework.Namespace(test, plain)))))
		g.Expect(get(managed.Client(), &corev1.ServiceAccount{ObjectMeta: named(namespace, "default")})()).To(Succeed())
		g.Expect(plain.Client().Create(t.Context(), aSecret(namespace, "a"))).To(Succeed())
		g.Expect(test.end()).To(BeEmpty())
		for _, c := range []*cluster.Cluster{plain, managed} {
			g.Expect(get(c.Client(), &corev1.Namespace{ObjectMeta: named("", namespace)})()).To(beNotFound())
		}
	}
}

func TestFixturesGoInReverseWhileOperatorsRun(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	w := must(c.Client().Watch(ctx, &corev1.ConfigMapList{}, client.InNamespace("default")))
	defer w.Stop()
	test, role := newFakeT(t, "fixtures"), &rbacv1.ClusterRole{ObjectMeta: named("", "fixture")}
	framework.Create(test, c, finalized("default", "first"), role, finalized("default", "second"))
	startOperator(test, c, operator.Config{Setup: finalizing})
	framework.Create(test, c, finalized("default", "third"))
	g.Expect(test.end()).To(BeEmpty())
	g.Expect(get(c.Client(), role)()).To(beNotFound())
	var order []string
	for len(order) < 3 {
		if e := <-w.ResultChan(); e.Type == "DELETED" {
			order = append(order, e.Object.(client.Object).GetName())
		}
	}
	g.Expect(order).To(Equal([]string{"third", "second", "first"}))
}

func TestDeleteNamespace(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	one := testkit.CRD(group, "Inside")
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(one))).To(Succeed())
	fill := func() {
		objs := []client.Object{
			&corev1.Namespace{ObjectMeta: named("", "again")}, finalized("again", "guarded"), testkit.Object(one, "again", "custom"),
			&corev1.Pod{ObjectMeta: named("again", "scheduled"), Spec: corev1.PodSpec{NodeName: "none", Containers: []corev1.Container{{Name: "a", Image: "a"}}}},
			&corev1.PersistentVolumeClaim{ObjectMeta: named("again", "protected"), Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{"storage": resource.MustParse("1")}},
			}},
		}
		for i := range 10 {
			objs = append(objs, aSecret("again", fmt.Sprint("n", i)))
		}
		for _, obj := range objs {
			g.Expect(c.Client().Create(ctx, obj)).To(Succeed())
		}
	}
	fill()
	g.Expect(c.DeleteNamespace(ctx, "again", cluster.DeleteOptions{Timeout: 5 * time.Second})).
		To(And(failWith("configmaps again/guarded", "test.steadyenv.io/keep"), Not(failWith("protected"))))
	g.Expect(c.DeleteNamespace(ctx, "again", cluster.DeleteOptions{StripFinalizers: []string{"test.steadyenv.io/keep"}})).To(Succeed())

	startOperator(t, c, operator.Config{Setup: finalizing})
	for range 5 {
		fill()
		g.Expect(c.DeleteNamespace(ctx, "again", cluster.DeleteOptions{})).To(Succeed())
	}
	g.Expect(c.DeleteNamespace(ctx, "again", cluster.DeleteOptions{})).To(Succeed())
	g.Expect(c.DeleteNamespace(ctx, "default", cluster.DeleteOptions{})).To(failWith("may not be deleted"))
}
