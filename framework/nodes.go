package framework

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/kubelet"
)

// PodRule puts a rule for the pods on c's simulated nodes into force until t
// ends, or until release is called. If it has matched no pod by then, t fails:
// a mistyped selector must not pass. See [kubelet.Kubelet.AddRule].
func PodRule(t TB, c *cluster.Cluster, rule kubelet.Rule) (release func()) {
	t.Helper()
	rc, err := running.Of(c)
	check(t, "PodRule", err)
	remove := acquire(scopeOf(t),
		func(ctx context.Context) (func(context.Context) error, error) { return c.Kubelet().AddRule(ctx, rule) },
		func(ctx context.Context, remove func(context.Context) error) error {
			outage, err := endOutage(ctx, rc), remove(ctx)
			if rc.Ended() != nil || errors.Is(err, kubelet.ErrNoMatch) && (t.Failed() || skipped(t)) {
				return nil
			}
			return errors.Join(outage, err)
		})
	return func() {
		t.Helper()
		run(t, remove)
	}
}

// AddNodes adds simulated nodes to c until t ends. See [kubelet.Kubelet.AddNodes].
func AddNodes(t TB, c *cluster.Cluster, nodes ...kubelet.Node) {
	t.Helper()
	rc, err := running.Of(c)
	check(t, "AddNodes", err)
	acquire(scopeOf(t),
		func(ctx context.Context) ([]kubelet.Node, error) { return nodes, c.Kubelet().AddNodes(ctx, nodes...) },
		func(ctx context.Context, nodes []kubelet.Node) error {
			if rc.Ended() != nil {
				return nil
			}
			err := endOutage(ctx, rc)
			for _, node := range nodes {
				err = errors.Join(err, client.IgnoreNotFound(c.Kubelet().RemoveNode(ctx, node.Name)))
			}
			return err
		})
}
