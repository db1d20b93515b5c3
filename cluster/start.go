package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
)

// Start returns a cluster that is ready: its CRDs are served, its webhook
// configurations enforced and its controllers working. If the Env says
// UseExistingCluster, it attaches to that cluster instead.
func Start(ctx context.Context, cfg Config) (*Cluster, error) { return resolveAndStart(ctx, cfg, nil) }

func resolveAndStart(ctx context.Context, cfg Config, existing *rest.Config) (*Cluster, error) {
	r, err := resolve(ctx, cfg, existing)
	if err != nil {
		return nil, err
	}
	return r.start(ctx)
}

// StartAll starts the clusters concurrently, and returns them in the order
// given. If one fails, the others are stopped. No server starts until every
// configuration has been checked.
func StartAll(ctx context.Context, cfgs ...Config) ([]*Cluster, error) {
	ctx = logs.WarnOnce(ctx) // the clusters tend to share their CRDs
	var all []*resolved
	for i, cfg := range cfgs {
		cfg.Name = cmp.Or(cfg.Name, fmt.Sprintf("cluster-%d", i+1))
		if slices.ContainsFunc(all, func(r *resolved) bool { return r.blueprint.Name == cfg.Name }) {
			return nil, fmt.Errorf("two clusters are named %q", cfg.Name)
		}
		r, err := resolve(ctx, cfg, nil)
		if err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	clusters, err := catch.Map(ctx, -1, all, func(ctx context.Context, r *resolved) (*Cluster, error) { return r.start(ctx) })
	if err == nil {
		return clusters, nil
	}
	for _, c := range clusters {
		if c != nil {
			err = errors.Join(err, c.Stop(context.WithoutCancel(ctx)))
		}
	}
	return nil, err
}

// Attach installs cfg's CRDs and webhooks on a cluster that someone else runs.
// Stop removes the webhook configurations, and never stops that cluster.
// Without an Env, CRDs keep the conversion that they name.
func Attach(ctx context.Context, rc *rest.Config, cfg Config) (*Cluster, error) {
	if rc == nil {
		return nil, errors.New("cannot attach to a nil REST config")
	}
	return resolveAndStart(ctx, cfg, rest.CopyConfig(rc))
}
