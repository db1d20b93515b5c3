package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/logs"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/site"
	"github.com/steadyenv/steadyenv/internal/webhooks"
	"github.com/steadyenv/steadyenv/internal/workdir"
)

// Start returns a cluster that is ready: its CRDs are served, its webhook
// configurations enforced and its controllers working. If the Env says
// UseExistingCluster, it attaches to that cluster instead.
func Start(ctx context.Context, cfg Config) (*Cluster, error) {
	p, err := newPlan(ctx, cfg, nil)
	if err != nil {
		return nil, err
	}
	return p.start(ctx)
}

// StartAll starts the clusters concurrently, and returns them in the order
// given. If one fails, the others are stopped. No server starts until every
// configuration has been checked.
func StartAll(ctx context.Context, cfgs ...Config) ([]*Cluster, error) {
	var plans []*plan
	for i, cfg := range cfgs {
		cfg.Name = cmp.Or(cfg.Name, fmt.Sprintf("cluster-%d", i+1))
		if slices.ContainsFunc(plans, func(p *plan) bool { return p.Name == cfg.Name }) {
			return nil, fmt.Errorf("two clusters are named %q", cfg.Name)
		}
		p, err := newPlan(ctx, cfg, nil)
		if err != nil {
			return nil, err
		}
		plans = append(plans, p)
	}
	clusters := make([]*Cluster, len(plans))
	err := failure.Each(ctx, -1, plans, func(ctx context.Context, p *plan) (err error) {
		clusters[slices.Index(plans, p)], err = p.start(ctx)
		return err
	})
	if err == nil {
		return clusters, nil
	}
	for _, c := range clusters {
		if c != nil {
			err = errors.Join(err, c.Stop(context.WithoutCancel(ctx)))
		}
	}
	return nil, err
}

// Attach installs cfg's CRDs and webhooks on a cluster that someone else runs.
// Stop removes the webhook configurations, and never stops that cluster.
// Without an Env, CRDs keep the conversion that they name.
func Attach(ctx context.Context, rc *rest.Config, cfg Config) (*Cluster, error) {
	if rc == nil {
		return nil, errors.New("cannot attach to a nil REST config")
	}
	p, err := newPlan(ctx, cfg, rest.CopyConfig(rc))
	if err != nil {
		return nil, err
	}
	return p.start(ctx)
}

// starter is a cluster on its way up.
type starter struct {
	*Cluster
	began time.Time
	phase string
}

// enter begins a phase, which an error will name.
func (s *starter) enter(ctx context.Context, phase string) {
	s.phase = phase
	logs.Info(ctx, phase, "elapsed", time.Since(s.began).Round(10*time.Millisecond))
}

func (p *plan) start(ctx context.Context) (*Cluster, error) {
	ctx = logs.With(ctx, "cluster", p.Name)
	st := &site.Site{Name: p.Name, Env: p.Env, Attached: p.existing != nil, Failures: failure.NewLog(nil)}
	c := &Cluster{siteHolder: site.Hold(st), site: st, plan: p}
	c.life, c.end = context.WithCancelCause(context.Background())
	st.Died = func() error { return context.Cause(c.life) }
	s := &starter{Cluster: c, began: time.Now(), phase: "preparing"}
	err := failure.Call("the start of a cluster", func() error {
		if err := s.prepare(ctx); err != nil {
			return err
		}
		bringUp := s.launch
		if st.Attached {
			bringUp = s.attach
		}
		if err := bringUp(ctx); err != nil {
			return err
		}
		// Diagnostics tell a test's objects by this. They manage without, for a user who may not list.
		if list, err := st.Clients.CoreV1().Namespaces().List(ctx, metav1.ListOptions{Limit: 1}); err == nil {
			st.StartVersion = list.ResourceVersion
		}
		return nil
	})
	if err != nil {
		if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
			err = fmt.Errorf("%w: %w", cause, err)
		}
		cleanup, cancel := kube.CleanupContext(ctx)
		defer cancel()
		return nil, errors.Join(fmt.Errorf("cluster %q: %s: %w", p.Name, s.phase, err), c.teardown(cleanup))
	}
	st.Open()
	s.enter(ctx, "ready")
	return c, nil
}

// prepare makes the directory and the webhook address, which the CRDs depend on.
func (s *starter) prepare(ctx context.Context) (err error) {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if s.dir, err = workdir.New(ctx); err != nil {
		return err
	}
	s.site.Dir, s.site.LogDir = s.dir.Path, filepath.Join(s.dir.Path, "logs")
	if err := os.Mkdir(s.site.LogDir, 0o700); err != nil {
		return err
	}
	env := s.plan.Env
	address, err := webhooks.Prepare(&env.WebhookInstallOptions, &s.ports, s.dir.Path)
	if err != nil {
		return err
	}
	s.site.Router = webhooks.NewRouter(address)
	s.site.ConversionServed = s.conversionServed
	s.site.AwaitNamespace = func(ctx context.Context, name string) error { return s.controllers.AwaitNamespace(ctx, name) }
	s.rewriteConversion(ctx, s.plan.crds)
	env.CRDs = objects(s.plan.crds)
	env.CRDInstallOptions.CRDs, env.CRDInstallOptions.WebhookOptions = env.CRDs, env.WebhookInstallOptions
	return nil
}

// connect makes the clients, and tells the Env how to reach the cluster.
func (s *starter) connect(rc *rest.Config, clients *kube.Clients) (err error) {
	s.site.Config, s.site.Clients, s.site.CRDs = rc, clients, crdstate.NewIndex(clients)
	if s.kubeconfig, err = kube.Kubeconfig(kube.Context{Name: s.plan.Name, Config: rc}); err != nil {
		return err
	}
	env := s.plan.Env
	env.Config = rest.CopyConfig(rc)
	if len(env.KubeConfig) == 0 {
		env.KubeConfig = s.Kubeconfig()
	}
	unthrottled := rest.CopyConfig(rc)
	unthrottled.QPS = cmp.Or(rc.QPS, -1)
	if s.http, err = rest.HTTPClientFor(unthrottled); err != nil {
		return err
	}
	s.client, err = client.NewWithWatch(unthrottled, client.Options{Scheme: s.plan.Scheme, HTTPClient: s.http})
	return err
}

func (s *starter) attach(ctx context.Context) error {
	s.enter(ctx, "connecting")
	clients, err := kube.NewClients(s.plan.existing)
	if err != nil {
		return err
	}
	if err := s.connect(s.plan.existing, clients); err != nil {
		return err
	}
	if _, err := serverVersion(ctx, clients); err != nil {
		return fmt.Errorf("reaching %s: %w", s.plan.existing.Host, err)
	}
	if len(s.plan.Controllers) > 0 {
		logs.Info(ctx, "not starting controllers: an attached cluster has its own")
	}
	s.enter(ctx, "installing CRDs")
	if err := crdinstall.Install(ctx, s.site.Config, s.plan.crds, s.plan.Install); err != nil {
		return err
	}
	return s.installWebhooks(ctx)
}

func (s *starter) installWebhooks(ctx context.Context) error {
	options := &s.plan.Env.WebhookInstallOptions
	if len(options.MutatingWebhooks)+len(options.ValidatingWebhooks) == 0 {
		return nil
	}
	s.enter(ctx, "installing webhooks")
	ctx, cancel := poll.Within(ctx, cmp.Or(options.MaxTime, time.Minute))
	defer cancel()
	return webhooks.Install(ctx, s.site.Clients, options)
}

func serverVersion(ctx context.Context, clients *kube.Clients) (string, error) {
	ctx, cancel := poll.ByDefault(ctx, time.Minute)
	defer cancel()
	return clients.Version(ctx)
}
