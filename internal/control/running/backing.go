package running

import (
	"context"
	"errors"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// ErrAttached is the cause for what only a cluster of our own can do.
var ErrAttached = errors.New("refused on an attached cluster, whose servers and data are not ours")

// Backing is what can be asked of a cluster's servers, wherever they live.
type Backing interface {
	// Storage returns the etcd that holds all of the cluster's data, or why we have none. Others ask [Cluster.Storage].
	Storage() (*store.Store, error)
	// Flags returns a function that looks up the API server's flags, or nil if we cannot see them.
	Flags() func(name string) []string
	// ActAs returns a config of the named user.
	ActAs(name string, groups []string) (*rest.Config, error)
	// SetAPIServer stops the API server or starts it again, and reports whether that was a change.
	SetAPIServer(ctx context.Context, up bool) (changed bool, err error)
	// Unresponsive names a server that is stopped or does not answer, or returns nil.
	Unresponsive(context.Context) error
	// Kubectl returns the path of a kubectl, or "".
	Kubectl() string
}

// SetAPIServer stops or starts the API server. A start returns when the CRDs
// are served and the cluster's own components work again.
func (c *Cluster) SetAPIServer(ctx context.Context, up bool) error {
	changed, err := c.Backing().SetAPIServer(ctx, up)
	if err != nil || !changed || !up {
		return err
	}
	crds, err := c.crds.List(ctx)
	if err != nil {
		return err
	}
	if err := crdstate.AwaitServed(ctx, c.Clients(), slices.DeleteFunc(crds, func(crd *crdstate.CRD) bool { return !crdstate.Established(crd) })); err != nil {
		return err
	}
	// The components are restarted, since that is quicker than waiting out their informers' back-off.
	return c.whilePaused(ctx, Restart, noChange)
}

// EndOutage starts an API server that a test has stopped, for work that needs it.
func (c *Cluster) EndOutage(ctx context.Context) error {
	if err := c.SetAPIServer(ctx, true); !errors.Is(err, ErrAttached) {
		return err
	}
	return nil
}

// Loading returns a context in which manifests are read with the cluster's settings and kubectl.
func (c *Cluster) Loading(ctx context.Context) context.Context {
	return manifest.WithKubectl(settings.With(ctx, c.d.Blueprint.Settings), c.Backing().Kubectl)
}
