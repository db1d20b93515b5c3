package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/backing"
	"github.com/steadyenv/steadyenv/internal/control/envfill"
	"github.com/steadyenv/steadyenv/internal/control/plane"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/report/diagnose"
)

// starter is a cluster on its way up.
type starter struct {
	*Cluster
	life  context.Context
	began time.Time
	phase string
}

// enter begins a phase, which an error will name.
func (s *starter) enter(ctx context.Context, phase string) {
	s.phase = phase
	logs.Info(ctx, phase, "elapsed", time.Since(s.began).Round(10*time.Millisecond))
}

func (r *resolved) start(ctx context.Context) (*Cluster, error) {
	ctx = settings.With(logs.With(ctx, "cluster", r.blueprint.Name), r.blueprint.Settings)
	c := &Cluster{resolved: r, failureHolder: blame.NewHolder(blame.NewLog(ctx, nil))}
	s := &starter{Cluster: c, began: time.Now(), phase: "preparing"}
	s.life, c.end = context.WithCancelCause(context.Background())
	err := catch.Call("the start of a cluster", func() error {
		ctx, cancel := poll.AlsoUntil(ctx, s.life)
		defer cancel()
		return s.run(ctx)
	})
	if err == nil {
		s.enter(ctx, "ready")
		return c, nil
	}
	// A request fails a moment before its server's exit is known.
	if s.running != nil && ctx.Err() == nil && poll.Pause(s.life, 100*time.Millisecond) != nil {
		err = context.Cause(s.life)
	}
	keptLogs := ""
	if c.dir != nil && !errors.Is(context.Cause(ctx), context.Canceled) {
		keptLogs = diagnose.KeepLogs(c.Name(), c.LogDir())
	}
	cleanup, cancel := kube.CleanupContext(ctx)
	defer cancel()
	err = errors.Join(fmt.Errorf("cluster %q: %s: %w%s", c.Name(), s.phase, poll.WithCause(ctx, err), keptLogs), c.teardown(cleanup))
	_, _ = blame.Of(c).Claim(), blame.Of(c).Close() // a server's death is in err already
	return nil, err
}

// run brings the cluster up. Meanwhile it checks the private names that we rely on and unpacks the CRDs, which needs no server.
// Both of those remember their results for the later steps that use them.
func (s *starter) run(ctx context.Context) error {
	steps := []func(context.Context) error{s.bringUp}
	if s.blueprint.Existing == nil {
		steps = append(steps, func(context.Context) error { return upstream.Check() })
	}
	if s.envIsGiven {
		steps = append(steps, func(context.Context) error {
			_, err := s.blueprint.WholeCRDs()
			return err
		})
	}
	return catch.Parallel(ctx, steps...)
}

func (s *starter) bringUp(ctx context.Context) error {
	opened, err := s.open(ctx)
	if err != nil {
		return err
	}
	if err := s.connect(ctx, opened); err != nil {
		return err
	}
	// The controllers start before the webhooks are installed, since nobody serves those yet.
	if opened.Plane != nil {
		if err := s.connectHandles(opened.Plane); err != nil {
			return err
		}
		if err := s.startComponents(ctx); err != nil {
			return err
		}
	}
	opened.FreeSlot()
	if err := s.installWebhooks(ctx, &opened.Hooks); err != nil {
		return err
	}
	if opened.Plane != nil {
		s.phase = "waiting for the API server's start-up hooks"
		if err := opened.Plane.AwaitHooks(ctx); err != nil {
			return err
		}
	}
	if storage, refusal := s.running.Storage(); refusal == nil {
		s.phase = "taking the first checkpoint"
		state, err := storage.Rewinder.CaptureSince(ctx, opened.Known)
		if err != nil {
			return err
		}
		s.running.Checkpoints.Begin(rewind.Checkpoint{State: state})
	}
	if s.envIsGiven {
		crds, err := s.blueprint.WholeCRDs()
		if err != nil {
			return err
		}
		envfill.CRDs(s.blueprint.Env, opened.Address.Conversion().Fill(crds).Objects())
	}
	blame.Of(s).SetEvidence(diagnose.Cluster(ctx, s.running))
	return nil
}

// open makes the cluster's directory, and has its backing bring the servers up.
func (s *starter) open(ctx context.Context) (_ *backing.Opened, err error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	if s.dir, err = workdir.New(ctx); err != nil {
		return nil, err
	}
	if err := os.Mkdir(s.LogDir(), 0o700); err != nil {
		return nil, err
	}
	s.backing = backing.New(ctx, backing.Start{
		Blueprint: s.blueprint, Dir: s.dir.Path, LogDir: s.LogDir(), Enter: s.enter, EnterQuietly: func(phase string) { s.phase = phase }, End: s.serversEnded,
	})
	return s.backing.Open(ctx)
}

func (c *Cluster) serversEnded(err error) {
	if !errors.Is(err, ErrStopped) {
		err = fmt.Errorf("cluster %q: %w", c.Name(), err)
		blame.Of(c).Add(err)
	}
	c.end(err)
}

// connectHandles has the Stop and Start of the Env's servers act on ours.
func (c *Cluster) connectHandles(p *plane.Plane) error {
	quiet := logr.NewContext(context.Background(), logr.Discard())
	return envfill.ConnectHandles(c.blueprint.Env, envfill.Servers{
		StopAPIServer: func() error {
			if c.running.Ended() != nil {
				return nil // as envtest's does for a server that has ended
			}
			return c.StopAPIServer(quiet)
		},
		StartAPIServer: func() error { return c.StartAPIServer(quiet) },
		Etcd:           p.Etcd(),
	})
}

// connect makes the running cluster and its client, and tells the Env how to reach it.
func (s *starter) connect(ctx context.Context, opened *backing.Opened) (err error) {
	s.running, err = running.New(ctx, s.life, running.Description{
		Blueprint: s.blueprint, Dir: s.dir.Path, LogDir: s.LogDir(), Scheme: s.scheme,
		Config: opened.Config, Clients: opened.Clients, Router: webhooks.NewRouter(opened.Address), Backing: s.backing, Failures: blame.Of(s),
		AddNodes: s.addNodes,
	})
	if err != nil {
		return err
	}
	opened.Adopt(s.running)
	blame.Of(s).SetHider(s.running.Hider())
	s.runningHolder = running.NewHolder(s.running)
	if s.kubeconfig, err = kube.Kubeconfig(kube.Context{Name: s.Name(), Config: opened.Config}); err != nil {
		return err
	}
	envfill.Config(s.blueprint.Env, s.RESTConfig(), s.Kubeconfig())
	if s.http, err = rest.HTTPClientFor(s.RESTConfig()); err != nil {
		return err
	}
	s.client, err = s.newClient()
	return err
}

func (s *starter) installWebhooks(ctx context.Context, options *envtest.WebhookInstallOptions) error {
	if len(options.MutatingWebhooks)+len(options.ValidatingWebhooks) == 0 {
		return nil
	}
	s.enter(ctx, "installing webhooks")
	ctx, cancel := poll.Within(ctx, s.blueprint.Webhooks.Timeout)
	defer cancel()
	return webhooks.Install(ctx, s.running.Prover(), options)
}
