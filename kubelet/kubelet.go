package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// callLimit is the deadline of a call whose context has none.
const callLimit = time.Minute

// ErrStopped is the cause for whatever is asked of a kubelet after its Stop.
var ErrStopped = errors.New("the kubelet has been stopped")

// Config describes the simulated nodes.
type Config struct {
	// Nodes is how many nodes there are at first. They are named node-1, node-2 and so on.
	Nodes int
}

// Kubelet plays the kubelet of every simulated node, and the provisioner of
// the default storage class. It is safe for concurrent use.
type Kubelet struct {
	clients                     *kube.Clients
	refuser                     *refuser
	rules                       rules
	nodeAddresses, podAddresses addresses
	// nodeNames has every node that it has added, removed ones too.
	nodeNames sync.Map
	// dropsGeneration is set for a server that does not store a pod's observedGeneration.
	dropsGeneration atomic.Bool
	lastFailure     atomic.Pointer[error]
	stopped         atomic.Bool

	mu     sync.Mutex
	follow *follower // nil while suspended
}

// Start adds the nodes and a default storage class to a cluster, and returns
// when pods can be bound to the nodes. It runs no scheduler and no controllers.
// Only one kubelet may run on a cluster.
func Start(ctx context.Context, rc *rest.Config, cfg Config) (*Kubelet, error) {
	if rc == nil || cfg.Nodes < 0 || cfg.Nodes > MaxNodes {
		return nil, fmt.Errorf("a kubelet needs a REST config and from 0 to %d nodes", MaxNodes)
	}
	clients, err := kube.NewClients(rc)
	if err != nil {
		return nil, fmt.Errorf("starting the kubelet: %w", err)
	}
	k := &Kubelet{clients: clients}
	k.nodeAddresses.network, k.podAddresses.network = nodeNetwork, podNetwork
	if k.refuser, err = startRefuser(); err != nil {
		clients.Close()
		return nil, fmt.Errorf("starting the kubelet: %w", err)
	}
	nodes := make([]Node, cfg.Nodes)
	for i := range nodes {
		nodes[i].Name = fmt.Sprintf("node-%d", i+1)
	}
	if err := cmp.Or(k.do(ctx, "adding the storage class", k.addStorageClass), k.AddNodes(ctx, nodes...)); err != nil {
		return nil, errors.Join(err, k.Stop(ctx))
	}
	k.Resume()
	return k, nil
}

// do runs a call of the user's, and words its error.
func (k *Kubelet) do(ctx context.Context, what string, call func(context.Context) error) error {
	ctx, cancel := poll.ByDefault(ctx, callLimit)
	defer cancel()
	var err error
	switch {
	case k == nil:
		err = errors.New("this cluster has no simulated nodes; set Nodes in its Config")
	case k.stopped.Load():
		err = ErrStopped
	default:
		err = call(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, poll.WithCause(ctx, err))
	}
	return nil
}

// Suspend keeps the kubelet from reacting to changes until [Kubelet.Resume].
// Its methods still work meanwhile.
func (k *Kubelet) Suspend() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.follow != nil {
		k.follow.stop()
		k.follow = nil
	}
}

// Resume has a suspended kubelet look at every pod and claim, and follow them from then on.
func (k *Kubelet) Resume() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.follow == nil && !k.stopped.Load() {
		k.follow = startFollower(k)
	}
}

// Stop removes the nodes that this kubelet has added, with their pods, and its
// storage class. Later calls do nothing.
func (k *Kubelet) Stop(ctx context.Context) (err error) {
	if k == nil || k.stopped.Load() {
		return nil
	}
	defer k.Close()
	k.Suspend()
	ctx, cancel := kube.CleanupContext(ctx)
	defer cancel()
	if err := errors.Join(k.removeOwnNodes(ctx), k.removeStorageClass(ctx)); err != nil {
		return fmt.Errorf("stopping the kubelet: %w", err)
	}
	return nil
}

// Close ends the kubelet and leaves its objects, for a cluster that is about to be thrown away.
func (k *Kubelet) Close() {
	if k.stopped.CompareAndSwap(false, true) {
		k.Suspend()
		k.refuser.server.Close()
		k.clients.Close()
	}
}
