package backing

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/envfill"
	"github.com/steadyenv/steadyenv/internal/control/plane"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/host/child"
)

var errOutage = errors.New("the API server has been stopped by the suite; StartAPIServer starts it again")

// own is the backing of a cluster whose servers are children of this process.
type own struct {
	*common
	// outage is set while the suite has the API server stopped, and everStopped from then on.
	outage, everStopped atomic.Bool
}

func (o *own) Open(ctx context.Context) (_ *Opened, err error) {
	if err := o.chooseAddress(webhooks.Endpoint{}); err != nil {
		return nil, err
	}
	if o.Plane, err = plane.Prepare(ctx, o.planeConfig()); err != nil {
		return nil, err
	}
	envfill.ControlPlane(o.Env, o.Plane.ControlPlane(), o.Settings.AttachOutput)
	if err := o.launch(ctx, o.Plane); err != nil {
		return nil, err
	}
	return o.opened(), nil
}

func (o *own) planeConfig() plane.Config {
	return plane.Config{Blueprint: o.Blueprint, Dir: o.Dir, LogDir: o.LogDir}
}

// opened begins to watch servers that are up, and says how to reach them.
func (o *own) opened() *Opened {
	go o.watch(o.Plane.Etcd())
	go o.watch(o.Plane.APIServer())
	envfill.ControlPlane(o.Env, o.Plane.ControlPlane(), o.Settings.AttachOutput)
	o.Config, o.Clients = o.Plane.Admin, o.Plane.Clients
	return &o.Opened
}

// watch ends the cluster if the server dies.
func (o *own) watch(server *child.Process) {
	switch err := server.Wait(); {
	case err == nil:
	case o.outage.Load() && server.Terminated():
		o.End(running.ErrStopped) // the Env's Stop has ended etcd, after it has stopped the API server
	default:
		o.End(err)
		// An API server that has lost etcd would keep each request waiting for 34 s.
		o.Plane.APIServer().Kill()
	}
}

func (o *own) Close(ctx context.Context, _ *running.Cluster) error {
	defer o.ports.Release()
	o.FreeSlot()
	if o.Plane == nil {
		return nil
	}
	return o.Plane.Stop(ctx)
}

func (o *own) Storage() (*store.Store, error) {
	if !o.Plane.OwnsStorage() {
		return nil, errors.New("refused, because the API server's flags put its data in another etcd")
	}
	return o.Plane.Store, nil
}

func (o *own) Flags() func(string) []string { return o.Plane.FlagValues }

func (o *own) ActAs(name string, groups []string) (*rest.Config, error) {
	return o.Plane.AddUser(name, groups, rest.AnonymousClientConfig(o.Config))
}

func (o *own) SetAPIServer(ctx context.Context, up bool) (changed bool, err error) {
	if up && poll.Closed(o.Plane.Etcd().Done()) {
		return false, errors.New("etcd has ended")
	}
	if !o.outage.CompareAndSwap(up, !up) {
		return false, nil
	}
	o.everStopped.Store(true)
	if up {
		if err = o.Plane.RestartAPIServer(ctx); err == nil {
			go o.watch(o.Plane.APIServer())
			return true, nil
		}
		o.outage.Store(true)
	}
	o.Plane.APIServer().Kill()
	return err == nil, err
}

func (o *own) Unresponsive(ctx context.Context) error {
	if o.outage.Load() {
		return errOutage
	}
	if _, err := o.Plane.Store.Head(ctx); err != nil {
		return fmt.Errorf("etcd is running, but does not answer; it is frozen or overloaded: %w", err)
	}
	if _, err := o.Clients.Version(ctx); err != nil {
		return fmt.Errorf("kube-apiserver is running, but does not answer; it is frozen or overloaded: %w", err)
	}
	return nil
}
