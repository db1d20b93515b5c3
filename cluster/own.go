package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/envfill"
	"github.com/steadyenv/steadyenv/internal/control/plane"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

var errOutage = errors.New("the API server has been stopped by the suite; StartAPIServer starts it again")

// own is the backing of a cluster whose servers are children of this process.
type own struct {
	cluster *Cluster
	plane   *plane.Plane
	// freeSlot lets another start begin. A slot covers the servers, the CRDs and the controllers.
	freeSlot func()
	outage   atomic.Bool
}

func (o *own) equip(ctx context.Context, s *starter) error {
	defer o.freeSlot()
	quiet := logr.NewContext(context.Background(), logr.Discard())
	err := envfill.ConnectHandles(s.env, envfill.Servers{
		StopAPIServer: func() error {
			if o.cluster.running.Ended() != nil {
				return nil // as envtest's does for a server that has ended
			}
			return o.cluster.StopAPIServer(quiet)
		},
		StartAPIServer: func() error { return o.cluster.StartAPIServer(quiet) },
		Etcd:           o.plane.Etcd(),
	})
	if err != nil {
		return err
	}
	return s.startComponents(ctx, o.plane)
}

func (o *own) watchServers() {
	go o.watch(o.plane.Etcd())
	go o.watch(o.plane.APIServer())
}

// watch ends the cluster if the server dies.
func (o *own) watch(server *child.Process) {
	err := server.Wait()
	if err == nil {
		return
	}
	c := o.cluster
	if o.outage.Load() && server.Terminated() {
		c.end(ErrStopped) // by the Stop of the Env, which stops the API server first
		return
	}
	err = fmt.Errorf("cluster %q: %w", c.Name(), err)
	blame.Of(c).Add(err)
	c.end(err)
	// Without etcd it would keep each request waiting for 34 s.
	o.plane.APIServer().Kill()
}

func (o *own) close(ctx context.Context) error {
	o.freeSlot()
	if o.plane == nil {
		return nil
	}
	return o.plane.Stop(ctx)
}

func (o *own) Disposable() error            { return nil }
func (o *own) Flags() func(string) []string { return o.plane.FlagValues }
func (o *own) Bare(context.Context) bool    { return true }

func (o *own) Kubectl() string {
	return cmp.Or(o.cluster.blueprint.Servers.Binaries.Kubectl.Path, o.cluster.env.ControlPlane.KubectlPath)
}

func (o *own) Storage() (*store.Store, error) {
	if !o.plane.OwnsStorage() {
		return nil, errors.New("refused, because the API server's flags put its data in another etcd")
	}
	return o.plane.Store, nil
}

func (o *own) ActAs(name string, groups []string) (*rest.Config, error) {
	return o.plane.AddUser(name, groups, rest.AnonymousClientConfig(o.plane.Admin))
}

func (o *own) SetAPIServer(ctx context.Context, up bool) (changed bool, err error) {
	if up && poll.Closed(o.plane.Etcd().Done()) {
		return false, errors.New("etcd has ended")
	}
	if !o.outage.CompareAndSwap(up, !up) {
		return false, nil
	}
	if up {
		if err = o.plane.RestartAPIServer(ctx); err == nil {
			go o.watch(o.plane.APIServer())
			return true, nil
		}
		o.outage.Store(true)
	}
	o.plane.APIServer().Kill()
	return err == nil, err
}

func (o *own) Unresponsive(ctx context.Context) error {
	if o.outage.Load() {
		return errOutage
	}
	if _, err := o.plane.Store.Head(ctx); err != nil {
		return fmt.Errorf("etcd is running, but does not answer; it is frozen or overloaded: %w", err)
	}
	if _, err := o.plane.Clients.Version(ctx); err != nil {
		return fmt.Errorf("kube-apiserver is running, but does not answer; it is frozen or overloaded: %w", err)
	}
	return nil
}
