// Package hookcheck compares the webhooks that a cluster has configured with those that an operator serves.
package hookcheck

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/hooklist"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
)

// Checker checks on behalf of one operator.
type Checker struct {
	Cluster *running.Cluster
	Owner   webhooks.Owner
	// Partial allows configured webhooks that no operator serves.
	Partial bool
}

// Hooks are the webhooks that have a URL.
type Hooks struct {
	Here      []webhooks.Hook // at the cluster's webhook address
	elsewhere []webhooks.Hook // those of the suite's own manifests only
}

// Configured returns the cluster's webhooks. What others have stored is not
// held to the rules for the suite's own manifests.
func (c Checker) Configured(ctx context.Context) (Hooks, error) {
	all, err := hooklist.All(ctx, c.Cluster.Clients(), c.Cluster.CRDs())
	if err != nil {
		return Hooks{}, err
	}
	own := c.Cluster.Describe().Blueprint.Webhooks
	_, notOurs := c.Cluster.Storage()
	for _, hook := range all {
		// An attached cluster may have the Service.
		if s := hook.Config.Service; s != nil && s.Path == nil && own.Has(hook.Configuration) && !c.Partial && notOurs == nil {
			return Hooks{}, fmt.Errorf("%s names Service %s without a path, so it was not pointed at the test's address: give it a path", hook.What, s.Name)
		}
	}
	here, elsewhere := c.Cluster.Router().Sort(all)
	return Hooks{here, slices.DeleteFunc(elsewhere, func(h webhooks.Hook) bool { return !own.Has(h.Configuration) })}, nil
}

// Missing returns an error for the hooks that neither this operator nor another serves, unless it may serve only some.
func (c Checker) Missing(hooks Hooks, serves func(path string) bool) error {
	var missing []string
	for _, hook := range hooks.Here {
		if !c.Partial && !c.isServed(hook, serves) {
			missing = append(missing, fmt.Sprintf("%s is configured, but %s", hook.What, webhooks.Unserved(hook.Path)))
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s\nset PartialWebhooks if this operator serves only some webhooks", strings.Join(missing, "\n"))
	}
	return nil
}

func (c Checker) isServed(hook webhooks.Hook, serves func(path string) bool) bool {
	other := c.Cluster.Router().ServedBy(hook.Path)
	return serves(hook.Path) || other != nil && other != c.Owner
}

// Prove returns when the API server reaches the hooks that the operator serves.
func (c Checker) Prove(ctx context.Context, hooks Hooks, serves func(path string) bool) error {
	if err := c.Missing(hooks, serves); err != nil {
		return err
	}
	var served []webhooks.Hook
	var unconverted []string
	for _, hook := range hooks.Here {
		if serves(hook.Path) {
			served = append(served, hook)
		} else if hook.Path == webhooks.ConversionPath && !c.isServed(hook, serves) {
			unconverted = append(unconverted, hook.What)
		}
	}
	if len(unconverted) > 0 {
		logs.Warn(ctx, "%s will fail: %s", kube.Enumerate(unconverted), webhooks.Unserved(webhooks.ConversionPath))
	}
	for _, hook := range hooks.elsewhere {
		switch err := hook.Answers(ctx); {
		case err != nil && serves(hook.Path):
			return fmt.Errorf("the operator serves %s, but %s has the url %s, where it is not reached (%w); give that webhook a "+
				"clientConfig.service with a path, or set LocalServingPort to the url's port", hook.Path, hook.What, *hook.Config.URL, err)
		case (err != nil || serves(hook.Path)) && !c.Partial:
			return errors.Join(fmt.Errorf("%s has the url %s, which does not lead to the operator; give it a clientConfig.service "+
				"with a path, or set PartialWebhooks if another server is to answer there", hook.What, *hook.Config.URL), err)
		}
	}
	return c.Cluster.Router().Prove(ctx, c.Cluster.Prover(), served)
}
