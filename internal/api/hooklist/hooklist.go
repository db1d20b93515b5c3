// Package hooklist lists the admission and conversion webhooks that a cluster has configured.
package hooklist

import (
	"cmp"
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
)

// Hook is an admission or conversion webhook as the cluster has it configured.
type Hook struct {
	What     string // for messages
	Config   admissionv1.WebhookClientConfig
	Mutating bool
	// Required is set for an admission webhook whose failure fails the request.
	Required bool
	// Configuration names the object that holds it, and version is that object's.
	Configuration, version string
}

// Identity changes whenever the hook does.
func (h Hook) Identity() string { return h.What + " " + h.version }

// All returns the cluster's webhooks and conversions, as far as the user may read them.
func All(ctx context.Context, c *kube.Clients, index *crdstate.Index) ([]Hook, error) {
	api := c.AdmissionregistrationV1()
	mutating, mutatingErr := api.MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	validating, validatingErr := api.ValidatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	crds, err := index.List(ctx)
	if err := cmp.Or(ignoreUnreadable(mutatingErr), ignoreUnreadable(validatingErr), ignoreUnreadable(err)); err != nil {
		return nil, fmt.Errorf("reading the webhook configurations: %w", err)
	}
	var all []Hook
	for _, c := range mutating.Items {
		for _, h := range c.Webhooks {
			all = append(all, admissionHook("mutating", h.Name, h.ClientConfig, h.FailurePolicy, c.ObjectMeta))
		}
	}
	for _, c := range validating.Items {
		for _, h := range c.Webhooks {
			all = append(all, admissionHook("validating", h.Name, h.ClientConfig, h.FailurePolicy, c.ObjectMeta))
		}
	}
	for _, crd := range crds {
		if crdstate.Converts(crd) {
			all = append(all, conversionHook(crd))
		}
	}
	return slices.DeleteFunc(all, func(h Hook) bool { return strings.Contains(h.What, inforce.Prefix) }), nil
}

func admissionHook(sort, name string, config admissionv1.WebhookClientConfig, policy *admissionv1.FailurePolicyType, in metav1.ObjectMeta) Hook {
	what := fmt.Sprintf("%s webhook %s (in %s)", sort, name, in.Name)
	required := policy == nil || *policy == admissionv1.Fail
	return Hook{What: what, Config: config, Mutating: sort == "mutating", Required: required, Configuration: in.Name, version: in.ResourceVersion}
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
