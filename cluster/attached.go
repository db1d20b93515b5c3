package cluster

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/purge"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
)

// attached is the backing of a cluster that someone else runs.
type attached struct {
	*resolved
	config  *rest.Config
	clients *kube.Clients

	// What open has installed, for close to remove.
	crds     []crdinstall.CRD
	webhooks *envtest.WebhookInstallOptions
}

func (a *attached) open(ctx context.Context, s *starter) (_ *rest.Config, _ *kube.Clients, err error) {
	s.enter(ctx, "connecting")
	if a.clients, err = kube.NewClients(a.config); err != nil {
		return nil, nil, err
	}
	a.webhooks = &s.filling.Webhooks
	if _, err := serverVersion(ctx, a.clients); err != nil {
		return nil, nil, fmt.Errorf("reaching %s: %w", a.config.Host, err)
	}
	s.enter(ctx, "installing CRDs")
	a.crds = s.crds
	return a.config, a.clients, crdinstall.Install(ctx, a.config, a.crds, a.installOptions())
}

func (a *attached) equip(context.Context, *starter) error { return nil }

func (a *attached) close(ctx context.Context) error {
	if a.clients == nil {
		return nil
	}
	defer a.clients.Close()
	cleanup, cancel := kube.CleanupContext(ctx)
	defer cancel()
	err := webhooks.Uninstall(cleanup, inforce.Prover{Clients: a.clients}, a.webhooks)
	if a.blueprint.RemoveCRDs {
		err = errors.Join(err, crdinstall.Uninstall(ctx, a.config, a.crds, a.installOptions()))
	}
	return err
}

func (a *attached) Disposable() error                                { return ErrAttached }
func (a *attached) Storage() (*store.Store, error)                   { return nil, ErrAttached }
func (a *attached) Flags() func(string) []string                     { return nil }
func (a *attached) Bare(ctx context.Context) bool                    { return purge.IsBare(ctx, a.clients) }
func (a *attached) SetAPIServer(context.Context, bool) (bool, error) { return false, ErrAttached }
func (a *attached) Kubectl() string                                  { return a.env.ControlPlane.KubectlPath }

func (a *attached) ActAs(name string, groups []string) (*rest.Config, error) {
	cfg := rest.CopyConfig(a.config)
	cfg.Impersonate = rest.ImpersonationConfig{UserName: name, Groups: groups}
	return cfg, nil
}

func (a *attached) Unresponsive(ctx context.Context) error {
	if _, err := a.clients.Version(ctx); err != nil {
		return fmt.Errorf("the API server does not answer: %w", err)
	}
	return nil
}
