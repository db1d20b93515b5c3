package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/control/controllers"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/envfill"
	"github.com/steadyenv/steadyenv/internal/control/plane"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/control/workloads"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/keeper"
	"github.com/steadyenv/steadyenv/kubelet"
)

// resolved is a checked configuration, with all that can fail without a server done.
type resolved struct {
	blueprint *blueprint.Blueprint
	settings  settings.Settings
	// env is read for flags and addresses. Only package envfill writes to it.
	env *envtest.Environment
	// scheme is for clients and operators, and envScheme is the Env's.
	scheme, envScheme *kruntime.Scheme
	conversion        conversion.Rule
	// registry has the kept clusters. It is nil unless this one is to be kept.
	registry *keeper.Registry
	// existing is the cluster to attach to, or nil.
	existing *rest.Config
}

func resolve(ctx context.Context, cfg Config, existing *rest.Config) (*resolved, error) {
	name := cmp.Or(cfg.Name, "cluster")
	r := &resolved{blueprint: &blueprint.Blueprint{Name: name}, env: cmp.Or(cfg.Env, &envtest.Environment{}), existing: existing}
	if phase, err := r.complete(logs.With(ctx, "cluster", name), cfg); err != nil {
		return nil, fmt.Errorf("cluster %q: %s: %w", name, phase, err)
	}
	return r, nil
}

func (r *resolved) complete(ctx context.Context, cfg Config) (phase string, err error) {
	const configuring = "reading its configuration"
	b, env := r.blueprint, r.env
	if r.settings, err = settings.Read(); err != nil {
		return configuring, err
	}
	if cfg.Nodes < 0 || cfg.Nodes > kubelet.MaxNodes {
		return configuring, fmt.Errorf("there can be from 0 to %d Nodes, not %d", kubelet.MaxNodes, cfg.Nodes)
	}
	if err := envfill.Claim(env); err != nil {
		return configuring, err
	}
	if err := r.findExisting(); err != nil {
		return configuring, err
	}
	r.envScheme = cmp.Or(env.Scheme, cfg.Scheme, scheme.Scheme)
	r.scheme = cmp.Or(cfg.Scheme, r.envScheme)
	// Without an Env, an attached cluster's CRDs name their real webhooks.
	if r.existing == nil || cfg.Env != nil {
		r.conversion = conversion.Rule{Scheme: cmp.Or(env.CRDInstallOptions.Scheme, r.envScheme), Always: env.WebhookInstallOptions.IgnoreSchemeConvertible}
	}
	b.CRDTimeout, b.CRDPause = cmp.Or(cfg.Install.Timeout, env.CRDInstallOptions.MaxTime), cfg.Install.Pause
	b.RemoveCRDs = env.CRDInstallOptions.CleanUpAfterUse
	if b.CRDs, err = r.loadOwnCRDs(ctx, cfg.CRDs); err != nil {
		return "loading CRDs", err
	}
	if b.Webhooks, err = webhooks.Load(ctx, env.WebhookInstallOptions); err != nil {
		return "loading webhooks", err
	}
	if r.existing != nil {
		if len(cfg.Controllers)+cfg.Nodes > 0 {
			logs.Info(ctx, "not starting controllers or nodes: an attached cluster has its own")
		}
		return "", nil
	}
	if b.Servers.Nodes = cfg.Nodes; cfg.Nodes > 0 {
		cfg.Controllers = slices.Concat(cfg.Controllers, []string{CommonControllers}, workloads.Controllers)
	}
	if len(cfg.ControllerManagerArgs) > 0 && len(cfg.Controllers) == 0 || len(cfg.SchedulerArgs) > 0 && cfg.Nodes == 0 {
		return configuring, errors.New("there are arguments for a program that does not run: ControllerManagerArgs need Controllers or Nodes, and SchedulerArgs need Nodes")
	}
	b.Servers.ControllerManagerArgs, b.Servers.SchedulerArgs = cfg.ControllerManagerArgs, cfg.SchedulerArgs
	r.decideKeeping(ctx)
	b.Servers.PrivateEtcd = r.registry != nil || cfg.Env == nil || cfg.PrivateEtcd || r.settings.PrivateEtcd
	if err := r.findBinaries(ctx, cfg); err != nil {
		return "finding binaries", err
	}
	if len(cfg.Controllers) > 0 {
		b.Servers.Controllers, err = controllers.Resolve(ctx, b.Servers.ControllerManager, cfg.Controllers)
	}
	return configuring, err
}

func (r *resolved) findExisting() (err error) {
	switch useExisting := ptr.Deref(r.env.UseExistingCluster, r.settings.UseExisting); {
	case r.existing != nil:
	case useExisting && r.env.Config != nil:
		r.existing = r.env.Config
	case useExisting:
		if r.existing, err = config.GetConfig(); err != nil {
			return fmt.Errorf("UseExistingCluster is set: %w", err)
		}
	case r.env.Config != nil:
		return errors.New("this envtest.Environment has been started already; pass one that has not, or Attach to its Config")
	}
	return nil
}

func (r *resolved) findBinaries(ctx context.Context, cfg Config) error {
	servers := &r.blueprint.Servers
	finder, err := binaries.NewFinder(r.env, r.settings, cfg.KubernetesVersion)
	if err != nil {
		return err
	}
	if servers.Binaries, err = finder.Find(ctx); err != nil || len(cfg.Controllers) == 0 {
		return err
	}
	manager, err := finder.FindCompanion(ctx, binaries.ControllerManager, servers.Binaries.APIServer)
	if servers.ControllerManager = manager.Path; err != nil || cfg.Nodes == 0 {
		return err
	}
	placer, err := finder.FindCompanion(ctx, binaries.Scheduler, servers.Binaries.APIServer)
	servers.Scheduler = placer.Path
	return err
}

func (r *resolved) decideKeeping(ctx context.Context) {
	if r.settings.Keep == 0 {
		return
	}
	why := plane.WhyNotKeepable(r.env, r.settings)
	if why == "" {
		registry, err := keeper.Open(r.settings)
		if err == nil {
			r.registry = registry
			return
		}
		why = err.Error()
	}
	logs.Warn(ctx, "STEADYENV_KEEP is set, but this cluster will not be kept: %s", why)
}
