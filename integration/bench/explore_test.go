package bench

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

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

func BenchmarkExplore(b *testing.B) {
	w := smallCRDs(b, 1)
	c := started(b, w.config())
	var theirs runs
	var trials series
	for range pairs {
		theirs.ofStock(w, false)
		var report *explore.Report
		whole := timed(func() { report = must(explore.Run(ctx, c, mirroring(2))) })
		if trials.add(whole / float64(report.Trials)); len(report.Findings) > 0 {
			b.Fatal(report.Findings)
		}
	}
	faster(b, "a search for each of its trials, against a start", theirs.start.median(), trials.median(), 20)

	plans := func(secrets int) float64 {
		scenario := mirroring(secrets)
		scenario.MaxTrials = 1
		report := must(explore.Run(ctx, c, scenario))
		return float64(report.Trials + report.NotTried)
	}
	atMost(b, "plans for ten times the writes", "", plans(2), plans(20), 12)
}
