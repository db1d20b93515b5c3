// Package nodesim is the mechanism behind package kubelet. It plays the kubelet
// of every simulated node, a storage provisioner, and a cloud's load balancers.
package nodesim

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/podlife"
	"github.com/steadyenv/steadyenv/internal/host/loopback"
)

// Config describes the simulation.
type Config struct {
	// Nodes is how many nodes there are at first.
	Nodes int
	// Schedules has the simulator stand in for the scheduler. It then binds every pod to the first node, whatever the pod asks for,
	// and gives every claim a volume, whatever class it names.
	Schedules bool
	// OperatorsIdle, if set, delays what the nodes do by themselves until it is true, or for a fair time.
	OperatorsIdle func() bool
	// Called, if set, is told of each call of the user's.
	Called func(what string)
}

// Simulator is safe for concurrent use.
type Simulator struct {
	clients   *kube.Clients
	called    func(what string)
	schedules bool
	// server answers the requests that the API server passes on to a node.
	server *loopback.Server
	// version is the API server's, which the nodes claim too.
	version *version.Version

	rules                                          rules
	turn                                           turn
	nodeAddresses, podAddresses, balancerAddresses addresses
	// nodeNames has every node that it has added, removed ones too.
	nodeNames sync.Map
	// refusedClaims has each claim and obstacle about which the simulator has warned.
	refusedClaims sync.Map
	dropped       podlife.DroppedFields
	changes       poll.Counter // of the watched objects
	lastFailure   atomic.Pointer[error]
	closed        atomic.Bool

	mu     sync.Mutex
	follow *follower // nil while suspended
}

// Start adds the nodes and a default storage class, and returns when pods can be bound to the nodes.
func Start(ctx context.Context, rc *rest.Config, cfg Config) (*Simulator, error) {
	clients, err := kube.NewClients(rc)
	if err != nil {
		return nil, err
	}
	s := &Simulator{clients: clients, called: cfg.Called, schedules: cfg.Schedules}
	s.turn.operatorsIdle = cfg.OperatorsIdle
	s.nodeAddresses.network, s.podAddresses.network, s.balancerAddresses.network = nodeNetwork, podNetwork, balancerNetwork
	served, err := clients.Version(ctx)
	if err == nil {
		s.version, err = version.Parse(served)
	}
	if err == nil {
		err = s.serveLogs(rc)
	}
	if err != nil {
		clients.Close()
		return nil, err
	}
	nodes := make([]Node, cfg.Nodes)
	for i := range nodes {
		nodes[i].Name = nodeName(i)
	}
	if err = s.addStorageClass(ctx, StorageClass); err == nil {
		err = s.AddNodes(ctx, nodes)
	}
	if err != nil {
		return nil, errors.Join(err, s.Stop(ctx))
	}
	s.Resume()
	return s, nil
}

func nodeName(index int) string { return fmt.Sprintf("node-%d", index+1) }

// Suspend keeps the simulator from reacting to changes until [Simulator.Resume].
func (s *Simulator) Suspend() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.follow != nil {
		s.follow.stop()
		s.follow = nil
	}
}

// Resume has a suspended simulator look at every object, and follow them from then on.
func (s *Simulator) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.follow == nil && !s.Closed() {
		s.follow = startFollower(s)
	}
}

// Stop removes the nodes that the simulator has added, with their pods, and its storage class.
func (s *Simulator) Stop(ctx context.Context) error {
	if s.Closed() {
		return nil
	}
	defer s.Close()
	s.Suspend()
	ctx, cancel := kube.CleanupContext(ctx)
	defer cancel()
	return errors.Join(s.removeOwnNodes(ctx), s.removeStorageClass(ctx))
}

// Close ends the simulator and leaves its objects, for a cluster that is about to be thrown away.
func (s *Simulator) Close() {
	if s.closed.CompareAndSwap(false, true) {
		s.Suspend()
		s.server.Close()
		s.clients.Close()
	}
}

// NoteCall says what the user is about to do.
func (s *Simulator) NoteCall(what string) {
	if s.called != nil {
		s.called(what)
	}
}

// Closed reports whether the simulator has ended.
func (s *Simulator) Closed() bool { return s.closed.Load() }
