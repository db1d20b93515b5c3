package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"weak"

	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/binaries"
	"github.com/steadyenv/steadyenv/internal/controllers"
	"github.com/steadyenv/steadyenv/internal/logs"
	"github.com/steadyenv/steadyenv/internal/settings"
	"github.com/steadyenv/steadyenv/internal/webhooks"
)

// CommonControllers stands in [Config.Controllers] for the garbage
// collector and the namespace, resource quota and service account controllers.
const CommonControllers = "common"

// Config describes a cluster. Its zero value is an empty control plane.
type Config struct {
	// Name appears in logs, errors and the kubeconfig. It is "cluster" by
	// default, and numbered in [StartAll].
	Name string
	// Env gives flags, CRD paths and webhooks. It is optional, must not have
	// been started, makes one cluster only, and is filled in as envtest does.
	Env *envtest.Environment
	// Scheme is for clients and operators; Env's by default. Env's scheme
	// decides which CRDs get the conversion webhook, and defaults to this one.
	Scheme *kruntime.Scheme
	// CRDs are installed beside those of Env, and treated alike.
	CRDs    []crdinstall.Source
	Install crdinstall.Options
	// Controllers has kube-controller-manager's names of the controllers to
	// run, or [CommonControllers]. An attached cluster has its own.
	Controllers []string
	// KubernetesVersion chooses the binaries: "1.34" or "1.34.3".
	KubernetesVersion string
}

// plan is a checked configuration, with all that can fail without a server done.
type plan struct {
	Config
	settings settings.Settings
	existing *rest.Config // set for a cluster that is not ours
	// keepConversion is set for an attached cluster without an Env, whose
	// CRDs name their real webhooks.
	keepConversion bool
	crds           []crdinstall.CRD

	binaries          binaries.Set
	controllerManager string
	controllers       controllers.Names
}

func newPlan(ctx context.Context, cfg Config, existing *rest.Config) (*plan, error) {
	cfg.Name = cmp.Or(cfg.Name, "cluster")
	p := &plan{Config: cfg, existing: existing, keepConversion: existing != nil && cfg.Env == nil}
	if phase, err := p.complete(logs.With(ctx, "cluster", cfg.Name)); err != nil {
		return nil, fmt.Errorf("cluster %q: %s: %w", cfg.Name, phase, err)
	}
	return p, nil
}

func (p *plan) complete(ctx context.Context) (phase string, err error) {
	const configuring = "reading its configuration"
	if p.settings, err = settings.Read(); err != nil {
		return configuring, err
	}
	if err := p.adoptEnv(); err != nil {
		return configuring, err
	}
	if p.crds, err = p.loadCRDs(ctx); err != nil {
		return "loading CRDs", err
	}
	if err := webhooks.Load(&p.Env.WebhookInstallOptions); err != nil {
		return "loading webhooks", err
	}
	if p.existing != nil {
		return "", nil
	}
	if err := p.findBinaries(ctx); err != nil {
		return "finding binaries", err
	}
	if len(p.Controllers) > 0 {
		p.controllers, err = controllers.Resolve(ctx, p.controllerManager, p.Controllers)
	}
	return configuring, err
}

func (p *plan) adoptEnv() (err error) {
	if p.Env == nil {
		p.Env = &envtest.Environment{}
	}
	env := p.Env
	if !claim(env) {
		return errors.New("this envtest.Environment has been used already; one Env makes one cluster")
	}
	useExisting := p.settings.UseExisting
	if env.UseExistingCluster != nil {
		useExisting = *env.UseExistingCluster
	}
	switch {
	case p.existing != nil:
	case useExisting && env.Config != nil:
		p.existing = env.Config
	case useExisting:
		if p.existing, err = config.GetConfig(); err != nil {
			return fmt.Errorf("UseExistingCluster is set: %w", err)
		}
	case env.Config != nil:
		return errors.New("this envtest.Environment has been started already; pass one that has not, or Attach to its Config")
	}
	env.Scheme = cmp.Or(env.Scheme, p.Scheme, scheme.Scheme)
	p.Scheme = cmp.Or(p.Scheme, env.Scheme)
	env.CRDInstallOptions.Scheme = cmp.Or(env.CRDInstallOptions.Scheme, env.Scheme)
	p.Install.Timeout = cmp.Or(p.Install.Timeout, env.CRDInstallOptions.MaxTime)
	return nil
}

var usedEnvs sync.Map // of weak.Pointer[envtest.Environment]

func claim(env *envtest.Environment) bool {
	key := weak.Make(env)
	if _, used := usedEnvs.LoadOrStore(key, true); used {
		return false
	}
	runtime.AddCleanup(env, func(key weak.Pointer[envtest.Environment]) { usedEnvs.Delete(key) }, key)
	return true
}

func (p *plan) findBinaries(ctx context.Context) error {
	finder, err := binaries.NewFinder(p.Env, p.settings, p.KubernetesVersion)
	if err != nil {
		return err
	}
	if p.binaries, err = finder.Find(ctx); err != nil || len(p.Controllers) == 0 {
		return err
	}
	manager, err := finder.FindControllerManager(ctx, p.binaries.APIServer)
	p.controllerManager = manager.Path
	return err
}
