package webhooks

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/settle"
)

// Hook is an admission or conversion webhook as the cluster has it configured.
type Hook struct {
	What     string // for messages
	Config   admissionv1.WebhookClientConfig
	Path     string // at the router, if it points there
	version  string // of the object that configures it
	mutating bool
}

func (h Hook) identity() string { return h.What + " " + h.version }

// All returns the cluster's webhooks and conversions, as far as the user may read them.
func All(ctx context.Context, c *kube.Clients, index *crdstate.Index) ([]Hook, error) {
	var mutating, validating, converting []Hook
	api := c.AdmissionregistrationV1()
	err := failure.Parallel(ctx, func(ctx context.Context) error {
		list, err := api.MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
		for i := 0; err == nil && i < len(list.Items); i++ {
			for _, h := range list.Items[i].Webhooks {
				mutating = append(mutating, Hook{What: describe("mutating", h.Name, &list.Items[i]), Config: h.ClientConfig, version: list.Items[i].ResourceVersion, mutating: true})
			}
		}
		return ignoreForbidden(err)
	}, func(ctx context.Context) error {
		list, err := api.ValidatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
		for i := 0; err == nil && i < len(list.Items); i++ {
			for _, h := range list.Items[i].Webhooks {
				validating = append(validating, Hook{What: describe("validating", h.Name, &list.Items[i]), Config: h.ClientConfig, version: list.Items[i].ResourceVersion})
			}
		}
		return ignoreForbidden(err)
	}, func(ctx context.Context) error {
		crds, err := index.List(ctx)
		for _, crd := range crds {
			if crdstate.Converts(crd) {
				converting = append(converting, conversionHook(crd))
			}
		}
		return ignoreForbidden(err)
	})
	if err != nil {
		return nil, fmt.Errorf("reading the webhook configurations: %w", err)
	}
	return slices.DeleteFunc(slices.Concat(mutating, validating, converting), func(h Hook) bool {
		return strings.Contains(h.What, settle.Prefix)
	}), nil
}

func describe(kind, name string, configuration metav1.Object) string {
	return fmt.Sprintf("%s webhook %s (in %s)", kind, name, configuration.GetName())
}

func conversionHook(crd *crdstate.CRD) Hook {
	config := crd.Spec.Conversion.Webhook.ClientConfig
	hook := Hook{What: "the conversion webhook of CRD " + crd.Name, Config: admissionv1.WebhookClientConfig{URL: config.URL, CABundle: config.CABundle}}
	hook.version = crd.ResourceVersion
	if s := config.Service; s != nil {
		hook.Config.Service = &admissionv1.ServiceReference{Namespace: s.Namespace, Name: s.Name, Path: s.Path, Port: s.Port}
	}
	return hook
}

func ignoreForbidden(err error) error {
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// Ours returns the hooks that point at the router, with their paths.
func (r *Router) Ours(hooks []Hook) []Hook {
	var ours []Hook
	for _, hook := range hooks {
		if hook.Config.URL == nil {
			continue
		}
		if u, err := url.Parse(*hook.Config.URL); err == nil && u.Host == r.Public {
			hook.Path = CleanPath(u.Path)
			ours = append(ours, hook)
		}
	}
	return ours
}
