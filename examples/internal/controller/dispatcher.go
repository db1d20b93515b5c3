package controller

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
)

// SetupDispatcher adds the controller that copies each widget to every worker cluster.
func SetupDispatcher(mgr ctrl.Manager, workers ...*rest.Config) error {
	var remotes []client.Client
	for _, cfg := range workers {
		remote, err := client.New(cfg, client.Options{Scheme: mgr.GetScheme()})
		if err != nil {
			return err
		}
		remotes = append(remotes, remote)
	}
	dispatch := func(ctx context.Context, widget *v2.Widget) (ctrl.Result, error) {
		var errs []error // a worker that is away must not hold up the others
		for _, remote := range remotes {
			copied := &v2.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: widget.Namespace, Name: widget.Name}}
			_, err := ctrl.CreateOrUpdate(ctx, remote, copied, func() error {
				copied.Spec = widget.Spec
				return nil
			})
			errs = append(errs, err)
		}
		return ctrl.Result{}, errors.Join(errs...)
	}
	return ctrl.NewControllerManagedBy(mgr).Named("dispatcher").For(&v2.Widget{}).Complete(reconcile.AsReconciler(mgr.GetClient(), objectFunc(dispatch)))
}

type objectFunc func(context.Context, *v2.Widget) (ctrl.Result, error)

func (f objectFunc) Reconcile(ctx context.Context, w *v2.Widget) (ctrl.Result, error) {
	return f(ctx, w)
}
