package integration

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

// parenting keeps a Secret for each ConfigMap, in the cluster that target gives.
func parenting(target func(client.Client) client.Client) setup {
	return controlling(func(b *builder.Builder) {
		b.For(&corev1.ConfigMap{}).Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{})
	},
		func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			if err := cl.Get(ctx, key("default", name), configMap(name)); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			return ensure(ctx, target(cl), secret(name))
		})
}

func same(cl client.Client) client.Client { return cl }

func TestResetIsFinal(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	startOperator(t, c, operator.Config{Setup: parenting(same), RESTConfig: skewed(t, c.RESTConfig())})
	for i := range testkit.Volume(12, 1000) {
		g.Expect(c.Client().Create(ctx, configMap("parent"))).To(Succeed())
		if i%2 == 0 { // otherwise the Reset meets the operator at work
			framework.Settle(t, c)
		}
		reset(g, c)
		framework.Settle(t, c)
		g.Expect(get(c.Client(), secret("parent"))()).To(beNotFound(), "round %d", i)
	}
}

func TestResetNamesTheWriter(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	g.Expect(c.Client().Create(ctx, configMap("parent"))).To(Succeed())
	g.Expect(c.Checkpoint(ctx)).To(Succeed())
	startOperator(t, c, operator.Config{Name: "stubborn", Setup: parenting(same)})
	g.Expect(cluster.Rewind(ctx, c)).To(failWith("keeps writing", "secrets/default/parent", "stubborn", "controller maps for default/parent", "Checkpoint"))
	g.Expect(c.Checkpoint(ctx)).To(Succeed())
	reset(g, c)
	g.Expect(get(c.Client(), secret("parent"))()).To(Succeed())
}

func TestRewindRemovesAnOrphanWithoutWaitingForItToHeal(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	var delays, failures atomic.Int32
	startOperator(t, c, operator.Config{Setup: controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		switch exists := cl.Get(ctx, key("default", name), configMap(name)) == nil; {
		case name == "parent" && !exists && delays.Add(1) <= 8:
			return reconcile.Result{}, errors.New("not before the first round of the Rewind has ended")
		case name == "parent" && !exists:
			return reconcile.Result{}, cl.Create(ctx, configMap("orphan"))
		case name == "orphan" && exists:
			failures.Add(1)
			return reconcile.Result{}, errors.New("its parent is missing")
		}
		return reconcile.Result{}, nil
	})})
	g.Expect(c.Client().Create(ctx, configMap("parent"))).To(Succeed())
	framework.Settle(t, c)
	g.Expect(cluster.Rewind(ctx, c)).To(Succeed())
	g.Expect(get(c.Client(), configMap("orphan"))()).To(beNotFound())
	g.Expect(delays.Load()).To(BeNumerically(">", 8), "the orphan was made")
	g.Expect(failures.Load()).To(BeNumerically("<", 30), "a patient wait tries 30 times or more")
}

func TestResetFinishesOrFails(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	proxy, never := framework.Proxy(t, c.RESTConfig()), make(chan struct{})
	defer close(never)
	op := startOperator(t, c, operator.Config{RESTConfig: proxy.RESTConfig(), Setup: controlling(nil, func(_ context.Context, _ client.Client, name string) (reconcile.Result, error) {
		if name == "stuck" {
			<-never
		}
		return reconcile.Result{}, apierrors.NewBadRequest("always")
	})})
	g.Expect(c.Client().Create(ctx, configMap("failing"))).To(Succeed())
	g.Expect(cluster.Rewind(ctx, c)).To(Succeed())
	g.Expect(get(c.Client(), configMap("failing"))()).To(beNotFound())

	for target, f := range map[fault.Target]fault.Fault{op: fault.HoldEvents{}, proxy: fault.Partition{}} {
		injection := must(fault.Inject(target, f))
		for _, err := range []error{cluster.Rewind(ctx, c), c.Reset(ctx), c.Checkpoint(ctx)} {
			g.Expect(err).To(And(MatchError(operator.ErrHeld), failWith(injection.String())))
		}
		g.Expect(injection.Remove(ctx)).To(Succeed())
	}

	g.Expect(c.Client().Create(ctx, configMap("stuck"))).To(Succeed())
	g.Expect(operator.Settle(briefly(t), c)).To(failWith("is reconciling default/stuck"))
	g.Expect(cluster.Rewind(briefly(t), c)).To(failWith("is reconciling default/stuck"))
}

func TestCheckpointAndResetWaitForAllWork(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	const objects = 250
	for i := range objects {
		g.Expect(c.Client().Create(ctx, configMap(fmt.Sprint("map-", i)))).To(Succeed())
	}
	var reconciles atomic.Int32
	op := startOperator(t, c, operator.Config{Setup: controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		defer reconciles.Add(1)
		return ensure(ctx, cl, secret(name))
	})})
	framework.Checkpoint(t, c)
	framework.Reset(t, c)
	g.Expect(reconciles.Load()).To(BeEquivalentTo(2*objects), "the restarted operator has seen every object")
	g.Expect(op.Stop(ctx)).To(Succeed())
	framework.Reset(t, c)
	var secrets corev1.SecretList
	g.Expect(c.Client().List(ctx, &secrets)).To(Succeed())
	g.Expect(secrets.Items).To(HaveLen(objects))
}

func TestNothingOfAStoppedOperatorOrATestSurvives(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	var leftover client.Client
	op := startOperator(t, c, operator.Config{Setup: func(_ context.Context, mgr manager.Manager) error {
		leftover = mgr.GetClient()
		return nil
	}})
	g.Expect(errors.Join(leftover.Create(ctx, secret("early")), op.Stop(ctx))).To(Succeed())
	g.Expect(leftover.Create(ctx, secret("late"))).To(failWith("stopped"))

	lease := &coordinationv1.Lease{ObjectMeta: named("kube-system", "apiserver-operator-lock")}
	g.Expect(c.Client().Create(ctx, lease)).To(Succeed())
	framework.Reset(t, c)
	g.Expect(get(c.Client(), lease)()).To(beNotFound())
}

func TestCheckpointsNest(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	present := func() (names []string) {
		reset(g, c)
		var list corev1.ConfigMapList
		g.Expect(c.Client().List(ctx, &list, client.InNamespace("default"))).To(Succeed())
		for _, obj := range list.Items {
			names = append(names, obj.Name)
		}
		return names
	}
	outer, inner := newFakeT(t, "outer"), newFakeT(t, "inner")
	g.Expect(c.Client().Create(ctx, configMap("outer"))).To(Succeed())
	framework.Checkpoint(outer, c)
	g.Expect(c.Client().Create(ctx, configMap("inner"))).To(Succeed())
	framework.Checkpoint(inner, c)
	g.Expect(c.Client().Create(ctx, configMap("spec"))).To(Succeed())
	g.Expect(present()).To(ConsistOf("outer", "inner"))
	g.Expect(inner.end()).To(BeEmpty())
	g.Expect(present()).To(ConsistOf("outer"))
	g.Expect(outer.end()).To(BeEmpty())
	g.Expect(present()).To(BeEmpty())
}

func TestResetOfSeveralClusters(t *testing.T) {
	g, ctx, hub := borrow(t, plainPool)
	worker := start(t, cluster.Config{})
	var starts transcript
	starting := func(name string) setup {
		return func(context.Context, manager.Manager) error {
			starts.add(name)
			return nil
		}
	}
	startOperator(t, worker, operator.Config{Setup: starting("first")})
	startOperator(t, hub, operator.Config{RESTConfig: skewed(t, hub.RESTConfig()), Setup: all(starting("second"),
		parenting(func(client.Client) client.Client { return worker.Client() }))})
	startOperator(t, worker, operator.Config{Setup: starting("third")})
	for i := range testkit.Volume(6, 200) {
		g.Expect(hub.Client().Create(ctx, configMap("parent"))).To(Succeed())
		g.Expect(cluster.Rewind(ctx, worker, hub, hub)).To(Succeed())
		framework.Settle(t, hub, worker)
		g.Expect(get(worker.Client(), secret("parent"))()).To(beNotFound(), "round %d", i)
	}
	framework.Reset(t, hub, worker)
	g.Expect(starts.all()).To(Equal([]string{"first", "second", "third", "first", "second", "third"}))

	attached := framework.Attach(t, worker.RESTConfig(), cluster.Config{})
	g.Expect(cluster.Reset(ctx, hub, attached)).To(MatchError(cluster.ErrAttached))
	g.Expect(starts.all()).To(HaveLen(6), "it is refused before any operator is disturbed")
}

func TestKillAndTheRecordOfWrites(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	reached, gate, after := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	var once sync.Once
	test := newFakeT(t, "kills")
	op := startOperator(test, c, operator.Config{Name: "mason", Setup: controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		_ = cl.Create(ctx, secret("dry"), client.DryRunAll)
		once.Do(func() {
			_ = cl.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "first-"}})
			close(reached)
			<-gate
			after <- cl.Create(context.WithoutCancel(ctx), secret("second"))
		})
		return ensure(ctx, cl, account(name))
	})})
	g.Expect(c.Client().Create(ctx, configMap("wall"))).To(Succeed())
	<-reached
	op.Kill()
	close(gate)
	g.Expect(<-after).To(failWith("killed"))
	g.Expect(op.Leader()).To(Equal(-1))
	framework.Settle(t, c)
	g.Expect(get(c.Client(), secret("second"))()).To(beNotFound())

	g.Expect(op.Restart(ctx)).To(Succeed())
	framework.Settle(t, c)
	g.Expect(op.Writes()).To(HaveExactElements(
		And(HaveField("Number", 1), HaveField("Verb", "create"), HaveField("Name", MatchRegexp(`^first-\w+$`)), HaveField("Code", 201)),
		And(HaveField("Number", 2), HaveField("Resource", "serviceaccounts"), HaveField("Reconcile", "controller maps for default/wall"))))

	op.Kill()
	framework.Reset(t, c)
	g.Expect(op.Leader()).To(Equal(-1), "a Reset does not revive it")
	test.Errorf("on purpose")
	g.Expect(test.end()).To(HaveLen(1))
	g.Expect(test.log.text()).To(MatchRegexp(`controller maps for default/wall.*created ServiceAccount wall at \w+_test.go`))
}
