// Package hooklist lists the admission and conversion webhooks that a cluster has configured.
package hooklist

import (
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
)

// Hook is an admission or conversion webhook as the cluster has it configured.
type Hook struct {
	What     string // for messages
	Config   admissionv1.WebhookClientConfig
	Mutating bool
	// Configuration names the object that holds it, and version is that object's.
	Configuration, version string
}

// Identity changes whenever the hook does.
func (h Hook) Identity() string { return h.What + " " + h.version }

// All returns the cluster's webhooks and conversions, as far as the user may read them.
func All(ctx context.Context, c *kube.Clients, index *crdstate.Index) ([]Hook, error) {
	var mutating, validating, converting []Hook
	api := c.AdmissionregistrationV1()
	err := catch.Parallel(ctx, func(ctx context.Context) error {
		list, err := api.MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
		for i := 0; err == nil && i < len(list.Items); i++ {
			for _, h := range list.Items[i].Webhooks {
				mutating = append(mutating, Hook{What: describe("mutating", h.Name, &list.Items[i]), Config: h.ClientConfig, Configuration: list.Items[i].Name, version: list.Items[i].ResourceVersion, Mutating: true})
			}
		}
		return ignoreUnreadable(err)
	}, func(ctx context.Context) error {
		list, err := api.ValidatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
		for i := 0; err == nil && i < len(list.Items); i++ {
			for _, h := range list.Items[i].Webhooks {
				validating = append(validating, Hook{What: describe("validating", h.Name, &list.Items[i]), Config: h.ClientConfig, Configuration: list.Items[i].Name, version: list.Items[i].ResourceVersion})
			}
		}
		return ignoreUnreadable(err)
	}, func(ctx context.Context) error {
		crds, err := index.List(ctx)
		for _, crd := range crds {
			if crdstate.Converts(crd) {
				converting = append(converting, conversionHook(crd))
			}
		}
		return ignoreUnreadable(err)
	})
	if err != nil {
		return nil, fmt.Errorf("reading the webhook configurations: %w", err)
	}
	return slices.DeleteFunc(slices.Concat(mutating, validating, converting), func(h Hook) bool {
		return strings.Contains(h.What, inforce.Prefix)
	}), nil
}

func describe(kind, name string, configuration metav1.Object) string {
	return fmt.Sprintf("%s webhook %s (in %s)", kind, name, configuration.GetName())
}

func conversionHook(crd *crdstate.CRD) Hook {
	config := crd.Spec.Conversion.Webhook.ClientConfig
	hook := Hook{What: "the conversion webhook of CRD " + crd.Name, Config: admissionv1.WebhookClientConfig{URL: config.URL, CABundle: config.CABundle}}
	hook.Configuration, hook.version = crd.Name, crd.ResourceVersion
	if s := config.Service; s != nil {
		hook.Config.Service = &admissionv1.ServiceReference{Namespace: s.Namespace, Name: s.Name, Path: s.Path, Port: s.Port}
	}
	return hook
}

// ignoreUnreadable passes over what the user may not list, and API groups that are turned off.
func ignoreUnreadable(err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
