package cluster

import (
	"context"
	"errors"

	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/controllers"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/scheduler"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

// startComponents starts what runs against servers of ours: the controllers, the scheduler and the kubelet.
func (s *starter) startComponents(ctx context.Context) (err error) {
	var placer *scheduler.Runner
	if s.blueprint.Servers.Scheduler != "" {
		s.enter(ctx, "starting the scheduler and the nodes")
		if placer, err = scheduler.Start(ctx, s.running, s.awaitQuiet); err == nil {
			err = s.join(ctx, placer)
		}
	}
	if err == nil && s.blueprint.Servers.Nodes > 0 {
		err = s.startKubelet(ctx)
	}
	if err == nil {
		err = s.startControllers(ctx)
	}
	if err != nil || placer == nil {
		return err
	}
	s.phase = "waiting for a pod to run"
	ctx, cancel := poll.Within(ctx, operationLimit)
	defer cancel()
	return placer.Probe(ctx)
}

func (s *starter) startControllers(ctx context.Context) error {
	if len(s.blueprint.Servers.Controllers) == 0 {
		return nil
	}
	s.enter(ctx, "starting the controllers")
	runner, err := controllers.Start(ctx, s.running, s.awaitQuiet)
	if err != nil {
		return err
	}
	return s.join(ctx, runner)
}

func (c *Cluster) awaitQuiet(ctx context.Context, program *tap.Tap) error {
	return settle.AwaitQuiet(ctx, c.running, program)
}

func (s *starter) join(ctx context.Context, component running.Component) error {
	if err := s.running.Join(ctx, component); err != nil {
		return errors.Join(err, component.Stop(ctx))
	}
	return nil
}
