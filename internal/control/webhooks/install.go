package webhooks

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/retry"
	"github.com/steadyenv/steadyenv/internal/base/catch"
)

// Install stores the configurations, and returns when they are enforced.
func Install(ctx context.Context, c inforce.Prover, o *envtest.WebhookInstallOptions) error {
	api := c.AdmissionregistrationV1()
	return catch.Parallel(ctx,
		func(ctx context.Context) error {
			return install(ctx, c, api.MutatingWebhookConfigurations(), o.MutatingWebhooks, inforce.MutatingWebhooks)
		},
		func(ctx context.Context) error {
			return install(ctx, c, api.ValidatingWebhookConfigurations(), o.ValidatingWebhooks, inforce.ValidatingWebhooks)
		})
}

type configAPI[T any] interface {
	inforce.API[T]
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

func install[T metav1.Object](ctx context.Context, c inforce.Prover, api configAPI[T], configs []T, resource schema.GroupResource) error {
	if len(configs) == 0 {
		return nil
	}
	for i, config := range configs {
		err := new(retry.Retrier).Do(ctx, "webhook configuration "+config.GetName(), func(ctx context.Context) error {
			stored, err := api.Get(ctx, config.GetName(), metav1.GetOptions{})
			config.SetUID("")
			config.SetResourceVersion("")
			if apierrors.IsNotFound(err) {
				stored, err = api.Create(ctx, config, metav1.CreateOptions{})
			} else if err == nil {
				config.SetResourceVersion(stored.GetResourceVersion())
				stored, err = api.Update(ctx, config, metav1.UpdateOptions{})
			}
			if err == nil {
				configs[i] = stored
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return c.Await(ctx, resource)
}

// Uninstall deletes the configurations that Install stored. On a cluster that
// lives on they would call an address that is gone.
func Uninstall(ctx context.Context, c inforce.Prover, o *envtest.WebhookInstallOptions) error {
	api := c.AdmissionregistrationV1()
	return errors.Join(
		uninstall(ctx, c, api.MutatingWebhookConfigurations(), o.MutatingWebhooks, inforce.MutatingWebhooks),
		uninstall(ctx, c, api.ValidatingWebhookConfigurations(), o.ValidatingWebhooks, inforce.ValidatingWebhooks))
}

func uninstall[T metav1.Object](ctx context.Context, c inforce.Prover, api inforce.API[T], configs []T, resource schema.GroupResource) error {
	var errs []error
	for _, config := range configs {
		if config.GetUID() != "" {
			errs = append(errs, client.IgnoreNotFound(api.Delete(ctx, config.GetName(), metav1.DeleteOptions{})))
		}
	}
	if err := errors.Join(errs...); err != nil || len(errs) == 0 {
		return err
	}
	return c.Await(ctx, resource)
}
