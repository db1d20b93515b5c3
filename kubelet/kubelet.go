package kubelet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/nodesim"
)

const (
	// StorageClass is the name of the default storage class, "standard". Its claims
	// are bound when their first pod is scheduled, and can be expanded.
	StorageClass = nodesim.StorageClass
	// Provisioner is the provisioner to name in a storage class of the suite's own,
	// and the driver to name in a volume attributes class.
	Provisioner = nodesim.Provisioner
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

// Kubelet plays the kubelet of every simulated node, the provisioner of the default
// storage class, and the provider of load balancers. It is safe for concurrent use.
type Kubelet nodesim.Simulator

func (k *Kubelet) simulator() *nodesim.Simulator { return (*nodesim.Simulator)(k) }

// Start adds the nodes and a default storage class to a cluster, and returns
// when pods can be bound to the nodes. It runs no scheduler and no controllers.
// Only one kubelet may run on a cluster.
func Start(ctx context.Context, rc *rest.Config, cfg Config) (*Kubelet, error) {
	if rc == nil || cfg.Nodes < 0 || cfg.Nodes > MaxNodes {
		return nil, fmt.Errorf("a kubelet needs a REST config and from 0 to %d nodes", MaxNodes)
	}
	ctx, cancel := poll.ByDefault(ctx, callLimit)
	defer cancel()
	simulator, err := nodesim.Start(ctx, rc, nodesim.Config{Nodes: cfg.Nodes})
	if err != nil {
		return nil, fmt.Errorf("starting the kubelet: %w", poll.WithCause(ctx, err))
	}
	return (*Kubelet)(simulator), nil
}

// do runs a call of the user's, and words its error.
func (k *Kubelet) do(ctx context.Context, what string, call func(context.Context) error) error {
	ctx, cancel := poll.ByDefault(ctx, callLimit)
	defer cancel()
	var err error
	switch {
	case k == nil:
		err = errors.New("this cluster has no simulated nodes; set Nodes in its Config")
	case k.simulator().Closed():
		err = ErrStopped
	default:
		k.simulator().NoteCall(what)
		err = call(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, poll.WithCause(ctx, err))
	}
	return nil
}

// Stop removes the nodes that this kubelet has added, with their pods, and its
// storage class. Later calls do nothing.
func (k *Kubelet) Stop(ctx context.Context) error {
	if k == nil {
		return nil
	}
	if err := k.simulator().Stop(ctx); err != nil {
		return fmt.Errorf("stopping the kubelet: %w", err)
	}
	return nil
}
