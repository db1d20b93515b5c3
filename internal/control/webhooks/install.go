package webhooks

import (
	"context"
	"errors"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/retry"
	"github.com/steadyenv/steadyenv/internal/base/catch"
)

// objects returns the configurations of both kinds, each with its resource.
func objects(o *envtest.WebhookInstallOptions) map[client.Object]schema.GroupResource {
	all := map[client.Object]schema.GroupResource{}
	for _, config := range o.MutatingWebhooks {
		all[config] = inforce.MutatingWebhooks
	}
	for _, config := range o.ValidatingWebhooks {
		all[config] = inforce.ValidatingWebhooks
	}
	return all
}

// Install stores the configurations, and returns when they are enforced. Each becomes what the server has stored.
func Install(ctx context.Context, c inforce.Prover, o *envtest.WebhookInstallOptions) error {
	api, all := c.AdmissionregistrationV1().RESTClient(), objects(o)
	for config, resource := range all {
		err := retry.Do(ctx, "webhook configuration "+config.GetName(), func(ctx context.Context) error {
			write, version := api.Post(), ""
			old, err := c.Metadata.Resource(resource.WithVersion("v1")).Get(ctx, config.GetName(), metav1.GetOptions{})
			if err == nil {
				write, version = api.Put().Name(old.Name), old.ResourceVersion
			} else if !apierrors.IsNotFound(err) {
				return err
			}
			config.SetUID("")
			config.SetResourceVersion(version)
			return write.Resource(resource.Resource).Body(config).Do(ctx).Into(config)
		})
		if err != nil {
			return err
		}
	}
	kinds := sets.New(slices.Collect(maps.Values(all))...).UnsortedList()
	return catch.Each(ctx, -1, kinds, func(ctx context.Context, kind schema.GroupResource) error { return c.Await(ctx, kind) })
}

// Uninstall deletes the configurations that Install stored. On a cluster that
// lives on they would call an address that is gone.
func Uninstall(ctx context.Context, c inforce.Prover, o *envtest.WebhookInstallOptions) (err error) {
	var deleted []schema.GroupResource
	for config, resource := range objects(o) {
		if config.GetUID() != "" {
			deleted = append(deleted, resource)
			err = errors.Join(err, client.IgnoreNotFound(c.Metadata.Resource(resource.WithVersion("v1")).Delete(ctx, config.GetName(), metav1.DeleteOptions{})))
		}
	}
	return errors.Join(err, c.Await(ctx, deleted...))
}
