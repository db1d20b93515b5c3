package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/controllers"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/logs"
	"github.com/steadyenv/steadyenv/internal/plane"
	"github.com/steadyenv/steadyenv/internal/ports"
	"github.com/steadyenv/steadyenv/internal/rewind"
	"github.com/steadyenv/steadyenv/internal/site"
	"github.com/steadyenv/steadyenv/internal/webhooks"
	"github.com/steadyenv/steadyenv/internal/workdir"
)

// operationLimit is the deadline of the waits that have no setting.
const operationLimit = 3 * time.Minute

type siteHolder = site.Holder

// Cluster is a running control plane, or an attached one. It is safe for concurrent use.
type Cluster struct {
	siteHolder
	site       *site.Site
	plan       *plan
	dir        *workdir.Dir
	ports      ports.Set
	client     client.WithWatch
	http       *http.Client
	kubeconfig []byte
	life       context.Context // ends when the cluster stops or a server dies
	end        context.CancelCauseFunc
	stopping   sync.Once

	plane       *plane.Plane        // nil if attached
	controllers *controllers.Runner // nil without controllers

	rewinding           sync.Mutex
	rewinder            *rewind.Rewinder
	initial, checkpoint *rewind.State
}

// Name returns the cluster's name.
func (c *Cluster) Name() string { return c.site.Name }

// Client returns the admin's client. It has no cache, and never sees a fault.
func (c *Cluster) Client() client.WithWatch { return c.client }

// Scheme returns the scheme of the cluster's clients and operators.
func (c *Cluster) Scheme() *runtime.Scheme { return c.plan.Scheme }

// RESTConfig returns a copy of the admin's config.
func (c *Cluster) RESTConfig() *rest.Config {
	cfg := rest.CopyConfig(c.site.Config)
	cfg.CAData, cfg.CertData, cfg.KeyData = bytes.Clone(cfg.CAData), bytes.Clone(cfg.CertData), bytes.Clone(cfg.KeyData)
	return cfg
}

// Kubeconfig returns the admin's kubeconfig, which names no files.
func (c *Cluster) Kubeconfig() []byte { return bytes.Clone(c.kubeconfig) }

// LogDir returns the directory with a log file for each server and operator.
// Stop removes it.
func (c *Cluster) LogDir() string { return c.site.LogDir }

// Err returns the exit status and last output of a server of ours that died.
func (c *Cluster) Err() error { return c.site.Failures.Err() }

var errStopped = errors.New("the cluster has been stopped")

// Stop stops the cluster's operators and servers, and removes its files. It
// also returns the death of a server, unless [Cluster.Err] or a test has
// already been told. Later calls do nothing.
func (c *Cluster) Stop(ctx context.Context) error {
	var err error
	c.stopping.Do(func() {
		c.site.Close()
		if err = errors.Join(c.teardown(ctx), c.site.Failures.Unnoticed()); err != nil {
			err = fmt.Errorf("stopping cluster %q: %w", c.Name(), err)
		}
	})
	return err
}

// teardown undoes as much of a start as has happened.
func (c *Cluster) teardown(ctx context.Context) error {
	var errs []error
	for _, tenant := range slices.Backward(c.site.Tenants()) {
		errs = append(errs, tenant.Stop(ctx))
	}
	c.end(errStopped)
	c.controllers.Stop()
	if c.plane != nil {
		errs = append(errs, c.plane.Stop(ctx))
	} else if c.site.Clients != nil {
		errs = append(errs, c.detach(ctx))
	}
	if c.http != nil {
		utilnet.CloseIdleConnectionsFor(c.http.Transport)
	}
	c.ports.Release()
	if c.dir != nil {
		errs = append(errs, c.dir.Remove())
	}
	return errors.Join(errs...)
}

func (c *Cluster) detach(ctx context.Context) error {
	defer c.site.Clients.Close()
	cleanup, cancel := kube.CleanupContext(ctx)
	defer cancel()
	err := webhooks.Uninstall(cleanup, c.site.Clients, &c.plan.Env.WebhookInstallOptions)
	if c.plan.Env.CRDInstallOptions.CleanUpAfterUse {
		err = errors.Join(err, crdinstall.Uninstall(ctx, c.site.Config, c.plan.crds, c.plan.Install))
	}
	return err
}

// do runs an operation that ends at once if the cluster stops or a server dies.
func (c *Cluster) do(ctx context.Context, what string, operation func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(logs.With(ctx, "cluster", c.Name()))
	defer cancel(nil)
	defer context.AfterFunc(c.life, func() { cancel(context.Cause(c.life)) })()
	err := context.Cause(c.life)
	if err == nil {
		err = operation(ctx)
	}
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
		err = fmt.Errorf("%w: %w", cause, err)
	}
	return fmt.Errorf("cluster %q: %s: %w", c.Name(), what, err)
}
