package backing

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
)

// attached is the backing of a cluster that someone else runs.
type attached struct {
	*common
	reached bool
}

func (a *attached) Open(ctx context.Context) (_ *Opened, err error) {
	if err := a.chooseAddress(webhooks.Endpoint{}); err != nil {
		return nil, err
	}
	if _, err := a.unpackCRDs(); err != nil {
		return nil, err
	}
	a.Enter(ctx, "connecting")
	a.Config = a.Existing
	if a.Clients, err = kube.NewClients(a.Config); err != nil {
		return nil, err
	}
	if _, err := ServerVersion(ctx, a.Clients); err != nil {
		return nil, fmt.Errorf("reaching %s: %w", a.Config.Host, err)
	}
	a.reached = true
	a.Enter(ctx, "installing CRDs")
	return &a.Opened, crdinstall.Install(ctx, a.Config, a.crds, a.Install)
}

func (a *attached) Close(ctx context.Context, _ *running.Cluster) error {
	defer a.ports.Release()
	if a.Clients == nil {
		return nil
	}
	defer a.Clients.Close()
	cleanup, cancel := kube.CleanupContext(ctx)
	defer cancel()
	err := webhooks.Uninstall(cleanup, inforce.Prover{Clients: a.Clients}, &a.Hooks)
	if a.reached && a.Env.CRDInstallOptions.CleanUpAfterUse {
		err = errors.Join(err, crdinstall.Uninstall(ctx, a.Config, a.crds, a.Install))
	}
	return err
}

func (a *attached) Storage() (*store.Store, error) { return nil, running.ErrAttached }
func (a *attached) Flags() func(string) []string   { return nil }

func (a *attached) SetAPIServer(context.Context, bool) (bool, error) {
	return false, running.ErrAttached
}

func (a *attached) ActAs(name string, groups []string) (*rest.Config, error) {
	cfg := rest.CopyConfig(a.Config)
	cfg.Impersonate = rest.ImpersonationConfig{UserName: name, Groups: groups}
	return cfg, nil
}

func (a *attached) Unresponsive(ctx context.Context) error {
	if _, err := a.Clients.Version(ctx); err != nil {
		return fmt.Errorf("the API server does not answer: %w", err)
	}
	return nil
}
