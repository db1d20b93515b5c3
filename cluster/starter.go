package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/envfill"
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
	life   context.Context
	began  time.Time
	phase  string
	router *webhooks.Router
	crds   []crdinstall.CRD // the blueprint's, with this run's conversion address
	// known is what the cluster held a moment ago, if the backing knows. It saves reading that again.
	known rewind.State
	// filling is what the Env has been told so far.
	filling envfill.Filling
}

// enter begins a phase, which an error will name.
func (s *starter) enter(ctx context.Context, phase string) {
	s.phase = phase
	logs.Info(ctx, phase, "elapsed", time.Since(s.began).Round(10*time.Millisecond))
}

func (r *resolved) start(ctx context.Context) (*Cluster, error) {
	ctx = logs.With(ctx, "cluster", r.blueprint.Name)
	c := &Cluster{resolved: r, failureHolder: blame.Hold(blame.NewLog(ctx, nil))}
	switch servers := (&own{cluster: c, freeSlot: func() {}}); {
	case r.existing != nil:
		c.backing = &attached{config: r.existing, resolved: r}
	case r.registry != nil:
		c.backing = &kept{own: servers}
	default:
		c.backing = servers
	}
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

func (s *starter) run(ctx context.Context) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	admin, clients, err := s.backing.open(ctx, s)
	if err != nil {
		return err
	}
	if err := s.connect(ctx, admin, clients); err != nil {
		return err
	}
	// The controllers come before the webhooks, which nobody serves yet.
	if err := s.backing.equip(ctx, s); err != nil {
		return err
	}
	if err := s.installWebhooks(ctx); err != nil {
		return err
	}
	if storage, refusal := s.running.Storage(); refusal == nil {
		s.phase = "taking the first checkpoint"
		state, err := storage.Rewinder.CaptureSince(ctx, s.known)
		if err != nil {
			return err
		}
		s.running.Checkpoints.Begin(rewind.Checkpoint{State: state})
	}
	blame.Of(s).SetEvidence(diagnose.Cluster(ctx, s.running))
	return nil
}

// prepare makes the directory and the webhook address, which the CRDs depend on.
func (s *starter) prepare(ctx context.Context) (err error) {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if s.dir, err = workdir.New(ctx); err != nil {
		return err
	}
	if err := os.Mkdir(s.LogDir(), 0o700); err != nil {
		return err
	}
	return s.chooseWebhookAddress(webhooks.Endpoint{})
}

func (s *starter) chooseWebhookAddress(earlier webhooks.Endpoint) error {
	options, address, err := webhooks.Prepare(s.env.WebhookInstallOptions, s.blueprint.Webhooks, &s.ports, s.dir.Path, earlier)
	if err != nil {
		return err
	}
	s.router, s.crds = webhooks.NewRouter(address), addressed(s.blueprint.CRDs, address)
	s.filling = envfill.Filling{Scheme: s.envScheme, CRDs: objects(s.crds), Webhooks: options, AttachOutput: s.settings.AttachOutput}
	return nil
}

// connect makes the running cluster and its client, and tells the Env how to reach it.
func (s *starter) connect(ctx context.Context, admin *rest.Config, clients *kube.Clients) (err error) {
	s.running, err = running.New(ctx, s.life, running.Description{
		Blueprint: s.blueprint, Dir: s.dir.Path, LogDir: s.LogDir(), Scheme: s.scheme,
		Config: admin, Clients: clients, Router: s.router, Backing: s.backing, Failures: blame.Of(s),
	})
	if err != nil {
		return err
	}
	s.runningHolder = running.Hold(s.running)
	if s.kubeconfig, err = kube.Kubeconfig(kube.Context{Name: s.Name(), Config: admin}); err != nil {
		return err
	}
	s.filling.Config, s.filling.Kubeconfig = s.RESTConfig(), s.kubeconfig
	envfill.Fill(s.env, s.filling)
	if s.http, err = rest.HTTPClientFor(s.RESTConfig()); err != nil {
		return err
	}
	s.client, err = s.newClient()
	return err
}

func (s *starter) installWebhooks(ctx context.Context) error {
	options := &s.filling.Webhooks
	if len(options.MutatingWebhooks)+len(options.ValidatingWebhooks) == 0 {
		return nil
	}
	s.enter(ctx, "installing webhooks")
	ctx, cancel := poll.Within(ctx, s.blueprint.Webhooks.Timeout)
	defer cancel()
	return webhooks.Install(ctx, s.running.Prover(), options)
}

func serverVersion(ctx context.Context, clients *kube.Clients) (string, error) {
	ctx, cancel := poll.ByDefault(ctx, time.Minute)
	defer cancel()
	return clients.Version(ctx)
}
