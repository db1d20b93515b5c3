package webhooks

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/steadyenv/steadyenv/internal/api/hooklist"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Prove returns when the API server enforces the hooks' configurations and has
// reached the router with each one's own URL and CA. A sentinel makes the
// calls, so this holds whatever a hook's rules and failure policy are.
//
// The API server's calls end at the router, whichever operator is behind it, so each version of a configuration is proved only once.
func (r *Router) Prove(ctx context.Context, c inforce.Prover, hooks []Hook) error {
	hooks = slices.DeleteFunc(slices.Clone(hooks), func(h Hook) bool {
		proven, _ := r.proven.Load(h.Identity())
		return proven == true
	})
	if len(hooks) == 0 {
		return nil
	}
	err := catch.Parallel(ctx, func(ctx context.Context) error {
		if !slices.ContainsFunc(hooks, func(h Hook) bool { return h.Mutating }) {
			return nil
		}
		return c.Await(ctx, inforce.MutatingWebhooks)
	}, func(ctx context.Context) error { return r.reach(ctx, c, hooks) })
	for _, hook := range hooks {
		r.proven.Store(hook.Identity(), err == nil)
	}
	return err
}

func (r *Router) reach(ctx context.Context, c inforce.Prover, hooks []Hook) error {
	if !c.CallsValidatingWebhooks() {
		logs.Info(ctx, "cannot confirm that webhooks are reached, because the ValidatingAdmissionWebhook plugin is turned off")
		return nil
	}
	token, reached := inforce.NewName(), &sync.Map{}
	r.probes.Store(token, reached)
	defer r.probes.Delete(token)
	var targets []admissionv1.WebhookClientConfig
	for _, hook := range hooks {
		targets = append(targets, hook.Config)
	}
	// A wildcard webhook of the user's also brings the probe here, and could be mistaken for the sentinel. So the sentinel also calls
	// one path that no other webhook has.
	own := "https://" + r.Public + "/" + token
	targets = append(targets, admissionv1.WebhookClientConfig{URL: &own, CABundle: r.CA})
	hooks = append(slices.Clone(hooks), Hook{Hook: hooklist.Hook{What: "the webhook address " + r.Public}, Path: "/" + token})

	return c.Calling(ctx, token, targets, func(try func(context.Context) error) error {
		return poll.Until(ctx, func(ctx context.Context) error {
			if err := try(ctx); err != nil {
				return explainCall(err, token, hooks)
			}
			for _, hook := range hooks {
				if _, called := reached.Load(hook.Path); !called {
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
		if strings.Contains(text, inforce.HookName(token, i)) {
			err = fmt.Errorf("the API server cannot reach %s at %s: %w", hook.What, hook.Path, err)
		}
	}
	if strings.Contains(text, "x509:") || strings.Contains(text, "root certificates") {
		return poll.Final(fmt.Errorf("%w; its caBundle does not vouch for the serving certificate", err))
	}
	return err
}
