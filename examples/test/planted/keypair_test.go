// Package planted has a small operator with a planted bug, which an ordinary
// test misses and Explore finds. `make explore` runs it.
package planted

import (
	"context"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func secret(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
}

func makeKeyPair(ctx context.Context, cl client.Client) error {
	if err := cl.Create(ctx, secret("key")); err != nil {
		return client.IgnoreAlreadyExists(err) // the pair has been made before
	}
	return cl.Create(ctx, secret("cert"))
}

func makeKeyPairMended(ctx context.Context, cl client.Client) error {
	if err := client.IgnoreAlreadyExists(cl.Create(ctx, secret("key"))); err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(cl.Create(ctx, secret("cert")))
}

// operatorOf calls fn for the ConfigMap "server", which stands for a custom resource.
func operatorOf(fn func(context.Context, client.Client) error) operator.Config {
	return operator.Config{Setup: func(_ context.Context, mgr ctrl.Manager) error {
		return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			if req.Name != "server" {
				return ctrl.Result{}, nil
			}
			return ctrl.Result{}, fn(ctx, mgr.GetClient())
		}))
	}}
}

func createServer(ctx context.Context, cl client.Client) error {
	return cl.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "server"}})
}

func TestAnOrdinaryTestPasses(t *testing.T) {
	g, c := NewWithT(t), framework.Start(t, cluster.Config{})
	framework.StartOperator(t, c, operatorOf(makeKeyPair))
	g.Expect(createServer(t.Context(), c.Client())).To(Succeed())
	framework.Settle(t, c)
	g.Expect(c.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "cert"}, &corev1.Secret{})).To(Succeed())
}

// framework.Explore would fail this test with the finding.
func TestExploreFindsTheBug(t *testing.T) {
	g, c := NewWithT(t), framework.Start(t, cluster.Config{})
	report, err := explore.Run(t.Context(), c, explore.Scenario{Operator: operatorOf(makeKeyPair), Steps: []explore.Step{createServer}})
	g.Expect(err).To(Succeed())
	g.Expect(report.Findings).To(ConsistOf(HaveField("Plan", "crash after create secrets default/key")))
	fmt.Printf("\n%s\n\n%s\n\n", report, report.Findings[0])
}

func TestTheMendedOperator(t *testing.T) {
	c := framework.Start(t, cluster.Config{})
	framework.Explore(t, c, explore.Scenario{
		Operator: operatorOf(makeKeyPairMended),
		Steps:    []explore.Step{createServer},
	})
}
