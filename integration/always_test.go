package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	v1 "github.com/steadyenv/steadyenv/examples/api/v1"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

func atMostOneSecret(ctx context.Context, r client.Reader) error {
	var secrets corev1.SecretList
	if err := r.List(ctx, &secrets, client.InNamespace("default")); err != nil || len(secrets.Items) <= 1 {
		return err
	}
	return fmt.Errorf("there are %d", len(secrets.Items))
}

func TestAlwaysNamesTheWriteAndItsReconcile(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	test := newFakeT(t, "brief")
	startOperator(test, c, operator.Config{Setup: controlling(nil, func(ctx context.Context, cl client.Client, _ string) (reconcile.Result, error) {
		return reconcile.Result{}, errors.Join(cl.Create(ctx, secret("spare")), cl.Delete(ctx, secret("spare")))
	})})
	framework.Always(test, c, atMostOneSecret)
	framework.Create(test, c, secret("main"), configMap("door"))
	framework.Settle(test, c)
	g.Eventually(test.Failed).Should(BeTrue(), "it does not wait for the test's end")
	g.Expect(test.end()).To(ConsistOf(MatchRegexp(
		`Always at \S+/always_test.go:\d+: the invariant broke when controller maps for default/door created Secret default/spare at always_test.go:\d+: there are 2$`)))
	g.Expect(test.log.text()).To(And(ContainSubstring("timeline"), Not(ContainSubstring("there are 2"))))
}

// A check that is held up until all writes are done still gets each state, and none that never was.
func TestAlwaysSeesExactlyTheStatesThatWere(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	test, random, gate := newFakeT(t, "states"), rand.New(rand.NewPCG(1, 0)), make(chan struct{})
	objects := []client.Object{configMap("a"), secret("a"), account("a")}
	var seen [][3]bool
	framework.Always(test, c, func(ctx context.Context, r client.Reader) error {
		<-gate
		var state [3]bool
		for i, obj := range objects {
			state[i] = r.Get(ctx, client.ObjectKeyFromObject(obj), obj.DeepCopyObject().(client.Object)) == nil
		}
		seen = append(seen, state)
		return nil
	})
	were := [][3]bool{{}}
	for range 60 {
		state, i := were[len(were)-1], random.IntN(3)
		state[i] = !state[i]
		if state[i] {
			g.Expect(c.Client().Create(ctx, objects[i].DeepCopyObject().(client.Object))).To(Succeed())
		} else {
			g.Expect(c.Client().Delete(ctx, objects[i])).To(Succeed())
		}
		were = append(were, state)
	}
	close(gate)
	g.Expect(test.end()).To(BeEmpty())
	g.Expect(slices.Compact(seen)).To(Equal(were))
}

func TestAlwaysPassesOverAResetAndTheTeardown(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	exists := func(ctx context.Context, r client.Reader, name string) bool {
		return r.Get(ctx, key("default", name), &corev1.ConfigMap{}) == nil
	}
	// A Reset cannot remove both in one write.
	bothOrNeither := func(ctx context.Context, r client.Reader) error {
		if exists(ctx, r, "a") != exists(ctx, r, "b") {
			return errors.New("one is alone")
		}
		return nil
	}
	for _, reset := range []func(framework.TB, ...*cluster.Cluster){framework.Reset, framework.Rewind} {
		test := newFakeT(t, "resets")
		g.Expect(errors.Join(c.Client().Create(ctx, configMap("a")), c.Client().Create(ctx, configMap("b")))).To(Succeed())
		framework.Always(test, c, bothOrNeither)
		reset(test, c)
		g.Expect(test.end()).To(BeEmpty())
	}

	test := newFakeT(t, "teardown")
	framework.Always(test, c, func(ctx context.Context, r client.Reader) error {
		if exists(ctx, r, "child") && !exists(ctx, r, "parent") {
			return errors.New("an orphan")
		}
		return nil
	})
	framework.Create(test, c, configMap("parent"))
	g.Expect(c.Client().Create(ctx, configMap("child"))).To(Succeed())
	g.Expect(test.end()).To(BeEmpty())

	test = newFakeT(t, "after a reset")
	framework.Always(test, c, atMostOneSecret)
	framework.Reset(test, c)
	framework.Create(test, c, secret("a"), secret("b"))
	g.Expect(test.end()).To(ConsistOf(ContainSubstring("when the test created Secret default/b")))
}

func TestAlwaysFailsWhereItCannotVouch(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	framework.Create(t, c, secret("a"), secret("b"))
	for want, check := range map[string]func(context.Context, client.Reader) error{
		"does not hold from the start: there are 2": atMostOneSecret,
		"the check is nil":                          nil,
		"panic in the check of an invariant: boom":  func(context.Context, client.Reader) error { panic("boom") },
		`cannot select by the field "owner"`: func(ctx context.Context, r client.Reader) error {
			return r.List(ctx, &corev1.SecretList{}, client.MatchingFields{"owner": "a"})
		},
	} {
		test := newFakeT(t, "refused")
		g.Expect(test.run(func() { framework.Always(test, c, check) }).end()).To(ConsistOf(ContainSubstring(want)))
	}
	test, attached := newFakeT(t, "attached"), must(cluster.Attach(ctx, c.RESTConfig(), cluster.Config{}))
	g.Expect(test.run(func() { framework.Always(test, attached, atMostOneSecret) }).end()).To(ConsistOf(ContainSubstring("needs the cluster's storage")))
	g.Expect(attached.Stop(ctx)).To(Succeed())
}

func TestReaderOfAlwaysAgreesWithTheServer(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	startOperator(t, c, operator.Config{Setup: widgetWebhooks(func(*v2.Widget) {})})
	crd := testkit.CRD("always.test.steadyenv.io", "Mouse", "v1", "v2")
	crd.Spec.Names.Plural, crd.Name = "mice", "mice.always.test.steadyenv.io"
	mouse, labelled := testkit.Object(crd, "default", "a"), secret("b")
	labelled.Labels, labelled.Data = map[string]string{"mine": "yes"}, map[string][]byte{"a": {0, 255}}
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(crd))).To(Succeed())
	framework.Create(t, c, mouse, secret("a"), labelled, &v2.Widget{ObjectMeta: named("default", "a"), Spec: v2.WidgetSpec{Color: "red"}})

	mice, metadata := &unstructured.UnstructuredList{}, &metav1.PartialObjectMetadataList{}
	mice.SetAPIVersion("always.test.steadyenv.io/v2")
	mice.SetKind("MouseList")
	metadata.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	for list, opts := range map[client.ObjectList][]client.ListOption{
		&corev1.SecretList{}:    {client.MatchingLabels{"mine": "yes"}},
		&corev1.ServiceList{}:   {client.MatchingFields{"metadata.name": "kubernetes"}},
		&corev1.NamespaceList{}: {client.InNamespace("default")},
		&v1.WidgetList{}:        nil, &v2.WidgetList{}: nil, mice: nil, metadata: {client.InNamespace("default")},
	} {
		items := func(r client.Reader) (items []client.Object) {
			read := list.DeepCopyObject().(client.ObjectList)
			g.Expect(r.List(ctx, read, opts...)).To(Succeed())
			for _, item := range must(meta.ExtractList(read)) {
				obj := item.(client.Object)
				again := obj.DeepCopyObject().(client.Object)
				g.Expect(r.Get(ctx, client.ObjectKeyFromObject(obj), again)).To(Succeed())
				// A client clears the kind of some objects, and the server rewrites the managers' versions.
				again.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
				again.SetManagedFields(nil)
				items = append(items, again)
			}
			return items
		}
		var got []client.Object
		test := newFakeT(t, "reads")
		framework.Always(test, c, func(_ context.Context, r client.Reader) error {
			got = items(r)
			return nil
		})
		g.Expect(test.end()).To(BeEmpty())
		g.Expect(got).To(And(Not(BeEmpty()), BeComparableTo(items(c.Client()))), "%T", list)
	}
}
