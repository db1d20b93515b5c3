package examples

import (
	"context"
	"errors"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/steadyenv/steadyenv/examples/internal/controller"
	"github.com/steadyenv/steadyenv/examples/internal/webhook"
)

// Setup adds the example's controller and webhooks to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager) error {
	return errors.Join(controller.Setup(ctx, mgr), webhook.Setup(ctx, mgr))
}
