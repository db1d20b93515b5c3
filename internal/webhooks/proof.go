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
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/settle"
)

// Hook is a configured webhook that points at the router.
type Hook struct {
	What     string // for messages
	Path     string
	mutating bool
	config   admissionv1.WebhookClientConfig
}

// Configured returns the webhooks and conversions that point at the router now.
func (r *Router) Configured(ctx context.Context, c *kube.Clients, index *crdstate.Index) ([]Hook, error) {
	var mutating, validating, converting []Hook
	add := func(to *[]Hook, what string, config admissionv1.WebhookClientConfig) {
		if config.URL == nil || strings.Contains(what, settle.Prefix) {
			return
		}
		if u, err := url.Parse(*config.URL); err == nil && u.Host == r.Public {
			*to = append(*to, Hook{What: what, Path: CleanPath(u.Path), mutating: to == &mutating, config: config})
		}
	}
	api := c.AdmissionregistrationV1()
	err := failure.Parallel(ctx, func(ctx context.Context) error {
		list, err := api.MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
		for i := 0; err == nil && i < len(list.Items); i++ {
			for _, hook := range list.Items[i].Webhooks {
				add(&mutating, fmt.Sprintf("mutating webhook %s (in %s)", hook.Name, list.Items[i].Name), hook.ClientConfig)
			}
		}
		return ignoreForbidden(err)
	}, func(ctx context.Context) error {
		list, err := api.ValidatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
		for i := 0; err == nil && i < len(list.Items); i++ {
			for _, hook := range list.Items[i].Webhooks {
				add(&validating, fmt.Sprintf("validating webhook %s (in %s)", hook.Name, list.Items[i].Name), hook.ClientConfig)
			}
		}
		return ignoreForbidden(err)
	}, func(ctx context.Context) error {
		crds, err := index.List(ctx)
		for _, crd := range crds {
			if crdstate.Converts(crd) {
				config := crd.Spec.Conversion.Webhook.ClientConfig
				add(&converting, "the conversion webhook of CRD "+crd.Name, admissionv1.WebhookClientConfig{URL: config.URL, CABundle: config.CABundle})
			}
		}
		return ignoreForbidden(err)
	})
	if err != nil {
		return nil, fmt.Errorf("reading the webhook configurations: %w", err)
	}
	return slices.Concat(mutating, validating, converting), nil
}

// A user who may not read configurations has pointed none at us.
func ignoreForbidden(err error) error {
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// Prove returns when the API server enforces the hooks' configurations and has
// reached the router with each one's own URL and CA. A sentinel makes the
// calls, so this holds whatever a hook's rules and failure policy are.
func (r *Router) Prove(ctx context.Context, c *kube.Clients, hooks []Hook) error {
	if len(hooks) == 0 {
		return nil
	}
	return failure.Parallel(ctx, func(ctx context.Context) error {
		if !slices.ContainsFunc(hooks, func(h Hook) bool { return h.mutating }) {
			return nil
		}
		return settle.Mutating(ctx, c)
	}, func(ctx context.Context) error { return r.reach(ctx, c, hooks) })
}

func (r *Router) reach(ctx context.Context, c *kube.Clients, hooks []Hook) error {
	token, reached := settle.NewName(), map[string]bool{}
	r.mu.Lock()
	r.probes[token] = reached
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.probes, token)
	}()
	var targets []admissionv1.WebhookClientConfig
	for _, hook := range hooks {
		targets = append(targets, hook.config)
	}
	// A wildcard webhook of the user's also brings the probe here. So that it
	// cannot pass for the sentinel, one more path belongs to the sentinel alone.
	own := "https://" + r.Public + "/" + token
	targets = append(targets, admissionv1.WebhookClientConfig{URL: &own, CABundle: r.CA})
	hooks = append(slices.Clone(hooks), Hook{What: "the webhook address " + r.Public, Path: "/" + token})

	return settle.Calling(ctx, c, token, targets, func(try func(context.Context) error) error {
		return poll.Until(ctx, func(ctx context.Context) error {
			if err := try(ctx); err != nil {
				return explainCall(err, token, hooks)
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			for _, hook := range hooks {
				if !reached[hook.Path] {
					return fmt.Errorf("the API server has not called %s at %s yet", hook.What, hook.Path)
				}
			}
			return nil
		})
	})
}

func explainCall(err error, token string, hooks []Hook) error {
	text := err.Error()
	for i, hook := range hooks {
		if strings.Contains(text, settle.HookName(token, i)) {
			err = fmt.Errorf("the API server cannot reach %s at %s: %w", hook.What, hook.Path, err)
		}
	}
	if strings.Contains(text, "x509:") || strings.Contains(text, "root certificates") {
		return poll.Final(fmt.Errorf("%w; its caBundle does not vouch for the serving certificate", err))
	}
	return err
}
