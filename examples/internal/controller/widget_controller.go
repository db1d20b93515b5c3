// Package controller has the example's controllers.
package controller

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
)

// +kubebuilder:rbac:groups=examples.steadyenv.io,resources=widgets,verbs=get;list;watch
// +kubebuilder:rbac:groups=examples.steadyenv.io,resources=widgets/status,verbs=update
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;list;watch;create;update
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;list;watch;create
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;update

// Setup adds the controller that keeps a ConfigMap, a Job and a Deployment for each widget.
func Setup(_ context.Context, mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(&v2.Widget{}).
		Owns(&corev1.ConfigMap{}).Owns(&batchv1.Job{}).Owns(&appsv1.Deployment{}).
		Complete(painter{mgr.GetClient()})
}

type painter struct{ client.Client }

func (r painter) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var widget v2.Widget
	if err := r.Get(ctx, req.NamespacedName, &widget); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: widget.Namespace, Name: widget.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, config, func() error {
		config.Data = map[string]string{"color": widget.Spec.Color}
		return ctrl.SetControllerReference(&widget, config, r.Scheme())
	})
	if err != nil {
		return ctrl.Result{}, err
	}
	status := v2.WidgetStatus{Painted: widget.Spec.Color}
	status.Ready, err = r.show(ctx, &widget)
	if err != nil || status == widget.Status {
		return ctrl.Result{}, err
	}
	ctrl.LoggerFrom(ctx).Info("painted", "color", status.Painted, "ready", status.Ready)
	widget.Status = status
	return ctrl.Result{}, r.Status().Update(ctx, &widget)
}
