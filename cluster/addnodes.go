package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/go-logr/logr"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/control/workloads"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

// addNodes gives a running cluster the workload controllers and one node on which every pod fits. remove gives it back the components that it had.
// No kube-scheduler runs, since it takes a second for each pod that has a claim, and would keep back the pods that ask for several nodes.
// The caller resets the cluster after that, which takes away the objects that the nodes and their controllers have made.
func (s *starter) addNodes(ctx context.Context, withEndpoints bool) (remove func(context.Context) error, err error) {
	b := s.blueprint
	before := b.Servers
	finder, err := binaries.NewFinder(b.Env, b.Settings, "")
	if err != nil {
		return nil, err
	}
	with := before
	with.Nodes = 1
	if _, err := s.chooseCompanions(ctx, finder, &with, false); err != nil {
		return nil, err
	}
	with.Controllers = slices.DeleteFunc(with.Controllers, func(name string) bool {
		return !withEndpoints && slices.Contains(workloads.EndpointControllers, name) && !slices.Contains(before.Controllers, name)
	})
	replace := func(ctx context.Context, servers blueprint.Servers) error {
		for _, component := range slices.Backward(s.running.List(history.System)) {
			if err := component.Stop(ctx); err != nil {
				return err
			}
			s.running.Leave(component)
		}
		b.Servers, s.kubelet = servers, nil
		return s.startComponents(logr.NewContext(ctx, logr.Discard()))
	}
	remove = func(ctx context.Context) error { return replace(ctx, before) }
	if err := replace(ctx, with); err != nil {
		return nil, errors.Join(err, remove(context.WithoutCancel(ctx)))
	}
	return remove, nil
}
