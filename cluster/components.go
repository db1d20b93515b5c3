package cluster

import (
	"context"
	"errors"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/controllers"
	"github.com/steadyenv/steadyenv/internal/control/plane"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/scheduler"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// startComponents starts what runs against servers of ours: the controllers, the scheduler and the kubelet.
func (s *starter) startComponents(ctx context.Context, p *plane.Plane) error {
	servers := s.blueprint.Servers
	if servers.Nodes == 0 {
		return s.startControllers(ctx, p)
	}
	s.enter(ctx, "starting the scheduler and the nodes")
	version, err := serverVersion(ctx, p.Clients)
	if err != nil {
		return err
	}
	placer, err := scheduler.Start(scheduler.Config{
		Binary: servers.Scheduler, Admin: p.Admin, Clients: p.Clients, Kubernetes: version, Dir: s.dir.Path, LogDir: s.LogDir(), Failures: blame.Of(s),
	})
	if err == nil {
		err = s.join(ctx, placer)
	}
	if err == nil {
		err = s.startKubelet(ctx, p.Admin)
	}
	if err == nil {
		err = s.startControllers(ctx, p)
	}
	if err != nil {
		return err
	}
	s.phase = "waiting for a pod to run"
	ctx, cancel := poll.Within(ctx, operationLimit)
	defer cancel()
	return placer.Probe(ctx)
}

func (s *starter) startControllers(ctx context.Context, p *plane.Plane) error {
	servers := s.blueprint.Servers
	if len(servers.Controllers) == 0 {
		return nil
	}
	s.enter(ctx, "starting the controllers")
	runner, err := controllers.Start(ctx, controllers.Config{
		Binary: servers.ControllerManager, Names: servers.Controllers, Admin: p.Admin, Clients: p.Clients, CRDs: s.running.CRDs(), Failures: blame.Of(s),
		SigningKey: p.Flag("service-account-signing-key-file"), Dir: s.dir.Path, LogDir: s.LogDir(),
	})
	if err != nil {
		return err
	}
	return s.join(ctx, runner)
}

func (s *starter) join(ctx context.Context, component running.Component) error {
	if err := s.running.Join(ctx, component); err != nil {
		return errors.Join(err, component.Stop(ctx))
	}
	return nil
}
