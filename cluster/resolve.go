package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/api/schemas"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/control/controllers"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/envfill"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/control/workloads"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/kubelet"
)

// resolved is a configuration that has been checked as far as that is possible without a server.
type resolved struct {
	blueprint  *blueprint.Blueprint
	scheme     *kruntime.Scheme // for clients and operators
	conversion conversion.Rule
	// controllerNames are as the configuration has them.
	controllerNames []string
	// envIsGiven is false if the Env is one of our own, which nobody else can read.
	envIsGiven bool
}

func resolve(ctx context.Context, cfg Config, existing *rest.Config) (*resolved, error) {
	name := cmp.Or(cfg.Name, "cluster")
	r := &resolved{blueprint: &blueprint.Blueprint{Name: name, Env: cmp.Or(cfg.Env, &envtest.Environment{}), Existing: existing}}
	if phase, err := r.complete(logs.With(ctx, "cluster", name), cfg); err != nil {
		return nil, fmt.Errorf("cluster %q: %s: %w", name, phase, err)
	}
	return r, nil
}

// The phases that an error names.
const configuring, finding = "reading its configuration", "finding binaries"

func (r *resolved) complete(ctx context.Context, cfg Config) (phase string, err error) {
	b, env := r.blueprint, r.blueprint.Env
	if b.Settings, err = settings.From(ctx); err != nil {
		return configuring, err
	}
	ctx = settings.With(ctx, b.Settings)
	if cfg.Nodes < 0 || cfg.Nodes > kubelet.MaxNodes {
		return configuring, fmt.Errorf("there can be from 0 to %d Nodes, not %d", kubelet.MaxNodes, cfg.Nodes)
	}
	if err := envfill.Claim(env); err != nil {
		return configuring, err
	}
	if err := r.findExisting(); err != nil {
		return configuring, err
	}
	envScheme := cmp.Or(env.Scheme, cfg.Scheme, scheme.Scheme)
	envfill.Scheme(env, envScheme)
	r.scheme = cmp.Or(cfg.Scheme, envScheme)
	// Without an Env, an attached cluster's CRDs name their real webhooks.
	if b.Existing == nil || cfg.Env != nil {
		r.conversion = conversion.Rule{Scheme: env.CRDInstallOptions.Scheme, Always: env.WebhookInstallOptions.IgnoreSchemeConvertible, Declared: cfg.DeclaredConversion}
	}
	b.Install = crdinstall.Options{Timeout: cmp.Or(cfg.Install.Timeout, env.CRDInstallOptions.MaxTime), Pause: cfg.Install.Pause}

	// Finding the binaries can take minutes, so a bad manifest fails first. Only a kustomization needs their kubectl sooner.
	chooseServers := sync.OnceValues(func() (string, error) { return r.chooseServers(ctx, cfg) })
	loading := manifest.WithKubectl(ctx, func() string {
		_, _ = chooseServers() // its error is returned below
		return b.Servers.Binaries.Kubectl.Path
	})
	if b.PackedCRDs, err = r.loadOwnCRDs(schemas.AllowPacked(loading), cfg.CRDs); err != nil {
		return "loading CRDs", err
	}
	b.WholeCRDs, r.envIsGiven = sync.OnceValues(b.PackedCRDs.Unpack), cfg.Env != nil
	if b.Webhooks, err = webhooks.Load(loading, env.WebhookInstallOptions); err != nil {
		return "loading webhooks", err
	}
	return chooseServers()
}

func (r *resolved) chooseServers(ctx context.Context, cfg Config) (phase string, err error) {
	b := r.blueprint
	finder, err := binaries.NewFinder(b.Env, b.Settings, cfg.KubernetesVersion)
	if err != nil {
		return finding, err
	}
	if b.Existing != nil {
		if len(cfg.Controllers)+cfg.Nodes > 0 {
			logs.Info(ctx, "not starting controllers or nodes: an attached cluster has its own")
		}
		b.Servers.Binaries.Kubectl = finder.FindKubectl(ctx)
		return "", nil
	}
	if len(cfg.ControllerManagerArgs) > 0 && len(cfg.Controllers)+cfg.Nodes == 0 || len(cfg.SchedulerArgs) > 0 && cfg.Nodes == 0 {
		return configuring, errors.New("there are arguments for a program that does not run: " +
			"ControllerManagerArgs need Controllers or Nodes, and SchedulerArgs need Nodes")
	}
	r.controllerNames = cfg.Controllers
	b.Servers = blueprint.Servers{Nodes: cfg.Nodes, ControllerManagerArgs: cfg.ControllerManagerArgs, SchedulerArgs: cfg.SchedulerArgs}
	if b.Servers.Binaries, err = finder.Find(ctx); err != nil {
		return finding, err
	}
	return r.chooseCompanions(ctx, finder, &b.Servers, cfg.Nodes > 0)
}

func (r *resolved) findExisting() (err error) {
	b := r.blueprint
	switch useExisting := ptr.Deref(b.Env.UseExistingCluster, b.Settings.UseExisting); {
	case b.Existing != nil:
	case useExisting && b.Env.Config != nil:
		b.Existing = b.Env.Config
	case useExisting:
		if b.Existing, err = config.GetConfig(); err != nil {
			return fmt.Errorf("UseExistingCluster is set: %w", err)
		}
	case b.Env.Config != nil:
		return errors.New("this envtest.Environment has been started already; pass one that has not, or Attach to its Config")
	}
	return nil
}

// chooseCompanions gives servers the controllers that the configuration and their number of nodes call for, and the scheduler if that is asked for.
func (r *resolved) chooseCompanions(ctx context.Context, finder *binaries.Finder, servers *blueprint.Servers, schedules bool) (phase string, err error) {
	names := r.controllerNames
	if servers.Nodes > 0 {
		names = slices.Concat(names, []string{CommonControllers}, workloads.Controllers)
	}
	if schedules {
		placer, err := finder.FindCompanion(ctx, binaries.Scheduler, servers.Binaries.APIServer)
		if err != nil {
			return finding, err
		}
		servers.Scheduler = placer.Path
	}
	if len(names) == 0 {
		return "", nil
	}
	manager, err := finder.FindCompanion(ctx, binaries.ControllerManager, servers.Binaries.APIServer)
	if err != nil {
		return finding, err
	}
	servers.ControllerManager = manager.Path
	servers.Controllers, err = controllers.Resolve(ctx, manager.Path, names)
	return configuring, err
}
