package explore_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/operator"
)

func Example() {
	ctx := context.Background()
	c, err := cluster.Start(ctx, cluster.Config{})
	if err != nil {
		log.Fatal(err)
	}
	// This operator drops its error, and so never tries again.
	careless := func(_ context.Context, mgr manager.Manager) error {
		return builder.ControllerManagedBy(mgr).For(&corev1.ServiceAccount{}).Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			_ = mgr.GetClient().Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: req.Name}})
			return reconcile.Result{}, nil
		}))
	}
	addRobot := func(ctx context.Context, cl client.Client) error {
		return cl.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "robot"}})
	}
	report, err := explore.Run(ctx, c, explore.Scenario{Operator: operator.Config{Setup: careless}, Steps: []explore.Step{addRobot}})
	if err := errors.Join(err, c.Stop(ctx)); err != nil {
		log.Fatal(err)
	}
	for _, finding := range report.Findings {
		fmt.Println(finding.Plan, finding.Differences)
	}
	// Output: fail create secrets default/robot [secrets default/robot is missing]
}
