// Package webhook has the example's mutating, validating and conversion webhooks.
package webhook

import (
	"cmp"
	"context"
	"errors"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
)

// +kubebuilder:webhook:path=/mutate-examples-steadyenv-io-v2-widget,mutating=true,failurePolicy=fail,sideEffects=None,groups=examples.steadyenv.io,resources=widgets,verbs=create;update,versions=v2,name=mwidget.steadyenv.io,admissionReviewVersions=v1
// +kubebuilder:webhook:path=/validate-examples-steadyenv-io-v2-widget,mutating=false,failurePolicy=fail,sideEffects=None,groups=examples.steadyenv.io,resources=widgets,verbs=create;update,versions=v2,name=vwidget.steadyenv.io,admissionReviewVersions=v1

// Setup adds all three webhooks. Conversion comes with the hub type.
func Setup(_ context.Context, mgr ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(mgr, &v2.Widget{}).WithDefaulter(rules{}).WithValidator(rules{}).Complete()
}

type rules struct{}

func (rules) Default(_ context.Context, w *v2.Widget) error {
	w.Spec.Color = cmp.Or(w.Spec.Color, "grey")
	return nil
}

func (rules) ValidateCreate(_ context.Context, w *v2.Widget) (admission.Warnings, error) {
	if w.Spec.Color == "invisible" {
		return nil, errors.New("a widget must be visible")
	}
	return nil, nil
}

func (r rules) ValidateUpdate(ctx context.Context, _, w *v2.Widget) (admission.Warnings, error) {
	return r.ValidateCreate(ctx, w)
}

func (rules) ValidateDelete(context.Context, *v2.Widget) (admission.Warnings, error) { return nil, nil }
