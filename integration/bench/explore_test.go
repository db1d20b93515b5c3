package bench

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/operator"
)

// mirroring has three steps, after each of which the operator writes so many Secrets.
func mirroring(secrets int) explore.Scenario {
	app := func() *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "app"}}
	}
	set := func(value string) explore.Step {
		return func(ctx context.Context, cl client.Client) error {
			obj := app()
			_, err := controllerutil.CreateOrUpdate(ctx, cl, obj, func() error {
				obj.Data = map[string]string{"value": value}
				return nil
			})
			return err
		}
	}
	mirror := func(ctx context.Context, cl client.Client) (err error) {
		owner := app()
		if err := cl.Get(ctx, client.ObjectKeyFromObject(owner), owner); err != nil {
			return client.IgnoreNotFound(err)
		}
		for i := 0; i < secrets && err == nil; i++ {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("copy-", i)}}
			_, err = controllerutil.CreateOrUpdate(ctx, cl, secret, func() error {
				secret.Labels = owner.Data
				return controllerutil.SetControllerReference(owner, secret, cl.Scheme())
			})
		}
		return err
	}
	return explore.Scenario{Steps: []explore.Step{set("a"), set("b"), set("c")}, Operator: operator.Config{Setup: func(_ context.Context, mgr manager.Manager) error {
		return builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Owns(&corev1.Secret{}).Complete(
			reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				return reconcile.Result{}, mirror(ctx, mgr.GetClient())
			}))
	}}}
}

// perTrial returns what a search takes for each of its trials, with its undisturbed runs.
func perTrial(b *testing.B, c *cluster.Cluster) float64 {
	var report *explore.Report
	whole := timed(func() { report = must(explore.Run(ctx, c, mirroring(2))) })
	if len(report.Findings) > 0 {
		b.Fatal(report.Findings)
	}
	return whole / float64(report.Trials)
}

// ordinaryTest returns how long a test takes that resets, and does each step and settles.
func ordinaryTest(c *cluster.Cluster) float64 {
	scenario := mirroring(2)
	op := must(operator.Start(ctx, c, scenario.Operator))
	var tests series
	for range 20 {
		tests.add(timed(func() {
			check(c.Reset(ctx))
			for _, step := range scenario.Steps {
				check(errors.Join(step(ctx, c.Client()), operator.Settle(ctx, c)))
			}
		}))
	}
	check(errors.Join(op.Stop(ctx), c.Reset(ctx)))
	return tests.median()
}

func BenchmarkExplore(b *testing.B) {
	c, withNodes := started(b, cluster.Config{}), started(b, cluster.Config{Nodes: 3})
	var tests, trials, trialsWithNodes series
	for range pairs {
		tests.add(ordinaryTest(c))
		trials.add(perTrial(b, c))
		trialsWithNodes.add(perTrial(b, withNodes))
	}
	atMost(b, "a trial of three steps, against an ordinary test", "s", tests.median(), trials.median(), 2)
	atMost(b, "a trial with nodes, against one without", "s", trials.median(), trialsWithNodes.median(), 2)

	plans := func(secrets int) float64 {
		scenario := mirroring(secrets)
		scenario.MaxTrials = 1
		report := must(explore.Run(ctx, c, scenario))
		return float64(report.Trials + report.NotTried)
	}
	atMost(b, "plans for ten times the writes", "", plans(2), plans(20), 12)
}
