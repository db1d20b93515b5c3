package cluster

import (
	"context"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/kubelet"
)

// Kubelet returns what controls the cluster's simulated nodes and their pods.
// Without [Config.Nodes] it is nil, and its methods for pods, nodes and rules return an error that says so.
func (c *Cluster) Kubelet() *kubelet.Kubelet { return c.kubelet }

func (s *starter) startKubelet(ctx context.Context) (err error) {
	n := &nodes{tap: s.running.NewTap("the kubelet", history.System)}
	config := n.tap.Link(s.life).Connect(s.running.Describe().Config)
	config.UserAgent = "steadyenv-kubelet"
	if n.kubelet, err = kubelet.Start(ctx, config, kubelet.Config{Nodes: s.blueprint.Servers.Nodes}); err != nil {
		return err
	}
	s.kubelet = n.kubelet
	return s.join(ctx, n)
}

// nodes is the kubelet as one of the cluster's components.
type nodes struct {
	kubelet *kubelet.Kubelet
	tap     *tap.Tap
	backlog running.BacklogMemo
}

func (n *nodes) Observe() running.Observation { return running.Observation{Tap: n.tap} }
func (n *nodes) KeysLeftAlone() []store.Key   { return nil }
func (n *nodes) ForgetSince(t time.Time)      { n.kubelet.ForgetRulesSince(t) }

func (n *nodes) Pause(_ context.Context, mode running.PauseMode) (running.Resume, error) {
	if mode != running.Restart {
		return running.NothingToResume, nil
	}
	n.kubelet.Suspend()
	return func(context.Context) error {
		n.kubelet.Resume()
		return nil
	}, nil
}

func (n *nodes) Stop(context.Context) error {
	n.kubelet.Close()
	return nil
}

var ofTheKubelet = []schema.GroupResource{corev1.Resource("pods"), corev1.Resource("nodes"), corev1.Resource("persistentvolumeclaims"), corev1.Resource("persistentvolumes")}

func (n *nodes) Backlog(ctx context.Context, c *running.Cluster) (running.Backlog, error) {
	return n.backlog.Get(c, ofTheKubelet, func() (running.Backlog, error) {
		what, err := n.kubelet.Pending(ctx)
		return running.Backlog{What: what}, err
	})
}
