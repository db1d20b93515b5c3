package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/caller"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/nodesim"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/run/settle"
	"github.com/steadyenv/steadyenv/kubelet"
)

// Kubelet returns what controls the cluster's simulated nodes and their pods.
// Without [Config.Nodes] it is nil, and its methods for pods, nodes and rules return an error that says so.
func (c *Cluster) Kubelet() *kubelet.Kubelet { return c.kubelet }

func (s *starter) startKubelet(ctx context.Context) (err error) {
	c, life := s.running, s.life
	n := &nodes{tap: c.NewTap("the kubelet", history.System)}
	config := n.tap.Link(life).Connect(c.Describe().Config)
	config.UserAgent = "steadyenv-kubelet"
	starting, cancel := poll.Within(ctx, operationLimit)
	defer cancel()
	n.Simulator, err = nodesim.Start(starting, config, nodesim.Config{
		Nodes: s.blueprint.Servers.Nodes, Schedules: s.blueprint.Servers.Scheduler == "",
		OperatorsIdle: func() bool { return settle.OperatorsIdle(life, c) },
		Called: func(what string) {
			c.Test().Record(history.Record{Mark: &history.Mark{Kind: history.Call, Text: what, Source: caller.Source()}})
		},
	})
	if err != nil {
		return fmt.Errorf("starting the kubelet: %w", err)
	}
	s.kubelet = (*kubelet.Kubelet)(n.Simulator)
	return s.join(ctx, n)
}

// nodes is the kubelet as one of the cluster's components. It is a [running.Forgetter] too.
type nodes struct {
	*nodesim.Simulator
	tap     *tap.Tap
	backlog running.BacklogMemo
}

func (n *nodes) Observe() running.Observation { return running.Observation{Tap: n.tap} }
func (n *nodes) KeysLeftAlone() []store.Key   { return nil }

func (n *nodes) Pause(_ context.Context, mode running.PauseMode) (running.Resume, error) {
	if mode != running.Restart {
		return running.NothingToResume, nil
	}
	n.Suspend()
	return func(context.Context) error {
		n.Resume()
		return nil
	}, nil
}

// Stop leaves the nodes, since the cluster is about to be thrown away or cleaned.
func (n *nodes) Stop(context.Context) error {
	n.Close()
	return nil
}

func (n *nodes) Backlog(ctx context.Context, c *running.Cluster) (running.Backlog, error) {
	backlog, err := n.backlog.Get(ctx, c, func(reads running.Reads) ([]running.Task, error) {
		what, err := n.Pending(ctx, reads)
		if what == "" {
			return nil, err
		}
		return []running.Task{{What: what, Certain: true}}, err
	})
	// A change of the rules can end a chore without a write.
	if len(backlog.Tasks) > 0 && time.Since(backlog.Since) > time.Second {
		n.backlog.Forget()
	}
	return backlog, err
}
