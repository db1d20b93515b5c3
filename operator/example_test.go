package operator_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/operator"
)

func Example() {
	ctx := context.Background()
	c, err := cluster.Start(ctx, cluster.Config{})
	if err != nil {
		log.Fatal(err)
	}
	seen := make(chan string, 1)
	op, err := operator.Start(ctx, c, operator.Config{Setup: func(_ context.Context, mgr ctrl.Manager) error {
		return ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{}).Complete(reconcile.Func(
			func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
				select {
				case seen <- req.String():
				default:
				}
				return ctrl.Result{}, nil
			}))
	}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-seen, op.Stop(ctx), c.Stop(ctx))
	// Output: default/kubernetes <nil> <nil>
}
