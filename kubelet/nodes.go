package kubelet

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadyenv/steadyenv/internal/control/nodesim"
)

// MaxNodes is the most nodes that a configuration may ask for, and that Kubernetes supports.
const MaxNodes = 5000

// Node describes a simulated node.
type Node struct {
	// Name is required, and is also the host name label.
	Name string
	// Labels are added to the host name, system and architecture that every node has.
	Labels map[string]string
	// Taints keep pods that do not tolerate them from being scheduled to the node.
	Taints []corev1.Taint
	// Capacity adds to or replaces the defaults: 64 CPUs, 256 GiB of memory,
	// 1 TiB of ephemeral storage and 110 pods.
	Capacity corev1.ResourceList
}

// AddNodes returns when the nodes are ready. If one is refused, none is added.
func (k *Kubelet) AddNodes(ctx context.Context, nodes ...Node) error {
	described := make([]nodesim.Node, len(nodes))
	for i, node := range nodes {
		described[i] = nodesim.Node(node)
	}
	return k.do(ctx, "adding nodes", func(ctx context.Context) error { return k.simulator().AddNodes(ctx, described) })
}

// SetNodeReady makes a node not ready, or ready again. A node that is not ready
// has the usual taints, and its pods are not ready. They stay as they are
// otherwise, even if they are deleted. As on a real cluster, a pod is deleted
// when its toleration of the taint runs out, which by default takes five minutes.
func (k *Kubelet) SetNodeReady(ctx context.Context, name string, ready bool) error {
	return k.do(ctx, fmt.Sprintf("setting the readiness of node %s to %t", name, ready), func(ctx context.Context) error { return k.simulator().SetNodeReady(ctx, name, ready) })
}

// RemoveNode deletes a node. Its pods fail and are deleted, as they are when a real node is gone.
func (k *Kubelet) RemoveNode(ctx context.Context, name string) error {
	return k.do(ctx, "removing node "+name, func(ctx context.Context) error { return k.simulator().RemoveNode(ctx, name) })
}
