// Package backing turns a blueprint into servers that answer: children of this
// process, a kept cluster, or one that someone else runs.
package backing

import (
	"cmp"
	"context"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/control/envfill"
	"github.com/steadyenv/steadyenv/internal/control/plane"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/host/ports"
)

// operationLimit is the deadline of the waits that have no setting.
const operationLimit = 3 * time.Minute

// Backing is where a cluster's servers live.
type Backing interface {
	running.Backing
	// Open returns when the servers answer, and serve the blueprint's CRDs.
	Open(context.Context) (*Opened, error)
	// Close undoes as much of Open as has happened. The cluster is nil if the start has not got that far.
	Close(context.Context, *running.Cluster) error
}

// Start is one start of a blueprint.
type Start struct {
	*blueprint.Blueprint
	Dir, LogDir string
	// Enter begins a phase, which an error will name. EnterQuietly does not log it.
	Enter        func(ctx context.Context, phase string)
	EnterQuietly func(phase string)
	// End is given the error of a server that has died, or [running.ErrStopped] if the Env has stopped them.
	End func(error)
}

// Opened is how to reach servers that are up.
type Opened struct {
	Config  *rest.Config // the admin's
	Clients *kube.Clients
	// Plane is nil for an attached cluster.
	Plane *plane.Plane
	// Address is where the webhooks are served, and Hooks has the configurations, pointed at it.
	Address webhooks.Address
	Hooks   envtest.WebhookInstallOptions
	// Known is the cluster's state as the backing has just read it, or nil. The first checkpoint reads only what has changed since.
	Known rewind.State
	// Adopt tells the running cluster what else the backing has found out.
	Adopt func(*running.Cluster)
	// FreeSlot lets another start begin. A slot covers the servers, the CRDs and the controllers.
	FreeSlot func()
}

// New returns the backing that the blueprint calls for. Nothing runs yet.
func New(ctx context.Context, start Start) Backing {
	c := &common{Start: start, Opened: Opened{Adopt: func(*running.Cluster) {}, FreeSlot: func() {}}}
	if start.Existing != nil {
		return &attached{common: c}
	}
	if registry := openRegistry(ctx, start.Blueprint); registry != nil {
		return &kept{own: own{common: c}, registry: registry}
	}
	return &own{common: c}
}

// common is what every backing has.
type common struct {
	Start
	Opened
	ports ports.Set
	// crds have their schemas, and this run's conversion address. They are nil until unpackCRDs has been called.
	crds blueprint.CRDs
}

// chooseAddress makes the webhook address, which the CRDs depend on. It is the earlier one, if that is given and free.
func (c *common) chooseAddress(earlier webhooks.Endpoint) (err error) {
	if c.Hooks, c.Address, err = webhooks.Prepare(c.Env.WebhookInstallOptions, c.Webhooks, &c.ports, c.Dir, earlier); err != nil {
		return err
	}
	envfill.Webhooks(c.Env, c.Hooks)
	return nil
}

// unpackCRDs makes the CRDs ready to be installed, once the address has been chosen. It returns them as they are without an address.
func (c *common) unpackCRDs() (blueprint.CRDs, error) {
	whole, err := c.WholeCRDs()
	if err == nil {
		c.crds = c.Address.Conversion().Fill(whole)
	}
	return whole, err
}

func (c *common) Kubectl() string {
	return cmp.Or(c.Servers.Binaries.Kubectl.Path, c.Env.ControlPlane.KubectlPath)
}

// ServerVersion asks for the API server's version, with a deadline.
func ServerVersion(ctx context.Context, clients *kube.Clients) (string, error) {
	ctx, cancel := poll.ByDefault(ctx, time.Minute)
	defer cancel()
	return clients.Version(ctx)
}
