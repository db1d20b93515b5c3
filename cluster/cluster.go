package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	kruntime "k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/backing"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/kubelet"
)

// operationLimit is the deadline of the waits that have no setting.
const operationLimit = 3 * time.Minute

// The errors that callers can tell apart with errors.Is.
var (
	// ErrStopped is the cause for whatever is asked of a cluster or pool after its Stop.
	ErrStopped = running.ErrStopped
	// ErrAttached is the cause for what only a cluster of our own can do, such as a Reset.
	ErrAttached = running.ErrAttached
)

type (
	runningHolder = running.Holder
	failureHolder = blame.Holder
)

// Cluster is a running control plane, or an attached one. It is safe for concurrent use.
type Cluster struct {
	runningHolder
	failureHolder
	*resolved
	running    *running.Cluster // nil until the servers are up
	backing    backing.Backing  // nil until the directory is made
	dir        *workdir.Dir
	end        context.CancelCauseFunc // of the running cluster's life
	stopping   sync.Once
	kubelet    *kubelet.Kubelet
	kubeconfig []byte
	http       *http.Client

	mu          sync.Mutex
	client      client.WithWatch
	clientEpoch int64 // of the CRDs that the client has seen
}

// Name returns the cluster's name.
func (c *Cluster) Name() string { return c.blueprint.Name }

// Client returns the admin's client. It has no cache, and never sees a fault.
// A client remembers the scope of each kind that it has used, so after a Reset
// or an install has changed the CRDs, this returns a new one.
func (c *Cluster) Client() client.WithWatch {
	c.mu.Lock()
	defer c.mu.Unlock()
	if epoch := c.running.CRDEpoch(); epoch != c.clientEpoch {
		// This cannot fail, since the same config has given a client before.
		if fresh, err := c.newClient(); err == nil {
			c.client, c.clientEpoch = fresh, epoch
		}
	}
	return c.client
}

func (c *Cluster) newClient() (client.WithWatch, error) {
	cfg := c.RESTConfig()
	cfg.QPS = cmp.Or(cfg.QPS, -1)
	mapper, err := kube.NewMapper(cfg, c.http)
	if err != nil {
		return nil, err
	}
	return client.NewWithWatch(cfg, client.Options{Scheme: c.scheme, HTTPClient: c.http, Mapper: mapper})
}

// Scheme returns the scheme of the cluster's clients and operators.
func (c *Cluster) Scheme() *kruntime.Scheme { return c.scheme }

// RESTConfig returns a copy of the admin's config.
func (c *Cluster) RESTConfig() *rest.Config {
	cfg := c.running.TestConfig()
	cfg.CAData, cfg.CertData, cfg.KeyData = bytes.Clone(cfg.CAData), bytes.Clone(cfg.CertData), bytes.Clone(cfg.KeyData)
	return cfg
}

// Kubeconfig returns the admin's kubeconfig, which names no files.
func (c *Cluster) Kubeconfig() []byte { return bytes.Clone(c.kubeconfig) }

// LogDir returns the directory with a log file for each server and operator.
// Stop removes it.
func (c *Cluster) LogDir() string { return filepath.Join(c.dir.Path, "logs") }

// Err returns the exit status and last output of a server of ours that died.
func (c *Cluster) Err() error { return blame.Of(c).Err() }

// StopAPIServer ends the API server at once, as a crash would, and is no failure.
// Requests are refused until [Cluster.StartAPIServer]. A Reset, and the clean-up
// of a test's fixtures, start it again by themselves.
func (c *Cluster) StopAPIServer(ctx context.Context) error {
	return c.setAPIServer(ctx, "stopping the API server", false)
}

// StartAPIServer starts a stopped API server again, at the same address and
// with the same data. It returns when the CRDs are served and the controllers
// work. Operators reconnect after their informers' back-off, which operator.Settle waits out.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	return c.setAPIServer(ctx, "starting the API server", true)
}

func (c *Cluster) setAPIServer(ctx context.Context, what string, up bool) error {
	return c.do(ctx, what, func(ctx context.Context) error {
		ctx, cancel := poll.ByDefault(ctx, operationLimit)
		defer cancel()
		return running.Exclusively(ctx, []*running.Cluster{c.running}, func() error { return c.running.SetAPIServer(ctx, up) })
	})
}

// Stop stops the cluster's operators and servers, and removes its files. It
// also returns the death of a server, unless [Cluster.Err] has returned
// that or it has failed a test. Later calls do nothing.
func (c *Cluster) Stop(ctx context.Context) (err error) {
	c.stopping.Do(func() {
		if err = errors.Join(c.teardown(ctx), blame.Of(c).Close()); err != nil {
			err = fmt.Errorf("stopping cluster %q: %w", c.Name(), err)
		}
	})
	return err
}

// teardown undoes as much of a start as has happened.
func (c *Cluster) teardown(ctx context.Context) (err error) {
	if c.running != nil {
		// The operators stop first, since they may need the cluster to finish. The cluster's own components stop
		// after its life has ended, so that none of them goes on waiting for the servers.
		err = running.Stop(ctx, c.running.List(history.Operator))
		c.end(ErrStopped)
		err = errors.Join(err, c.running.Close(ctx))
	}
	c.end(ErrStopped)
	if c.backing != nil {
		err = errors.Join(err, c.backing.Close(ctx, c.running))
	}
	if c.http != nil {
		utilnet.CloseIdleConnectionsFor(c.http.Transport)
	}
	if c.dir != nil {
		err = errors.Join(err, c.dir.Remove())
	}
	return err
}

func (c *Cluster) do(ctx context.Context, what string, operation func(context.Context) error) error {
	return running.Do(ctx, what, []*running.Cluster{c.running}, operation)
}
