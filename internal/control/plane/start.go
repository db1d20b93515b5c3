package plane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/child"
)

const portAttempts = 5

// Seed fills a new etcd before the API server starts.
type Seed func(ctx context.Context, etcd *store.Store) error

// Start runs the servers, and returns when the admin can use the API. Until
// [Plane.AwaitBootstrap], a server that was not seeded still lacks its
// built-in objects. Call Stop after an error too.
func (p *Plane) Start(ctx context.Context, seed Seed) error {
	for attempt := 1; ; attempt++ {
		ownPort := p.ownEtcdPort
		err := p.startEtcd(ctx)
		if err == nil && seed != nil {
			err = seed(ctx, p.Store)
		}
		if err == nil {
			ownPort = p.ownAPIPort
			err = p.startAPIServer(ctx)
		}
		if err == nil || !ownPort || attempt == portAttempts || ctx.Err() != nil || !portTaken(err) {
			return err
		}
		logs.Info(ctx, "a port was taken; starting again on fresh ports", "attempt", attempt)
		if err := p.Discard(ctx); err != nil {
			return err
		}
	}
}

// Discard ends the servers and drops their data, so that Start can be called again.
func (p *Plane) Discard(ctx context.Context) error {
	p.halt(ctx)
	if p.ownData {
		if err := os.RemoveAll(p.cp.Etcd.DataDir); err != nil {
			return err
		}
	}
	return p.choosePorts()
}

func portTaken(err error) bool {
	return strings.Contains(err.Error(), "address already in use") || strings.Contains(err.Error(), "Only one usage of each socket address")
}

func (p *Plane) startEtcd(ctx context.Context) (err error) {
	etcd := p.cp.Etcd
	logs.Info(ctx, "starting etcd")
	args, err := p.etcdFlags()
	if err != nil {
		return fmt.Errorf("etcd's Args: %w", err)
	}
	p.etcd, err = p.run(child.Spec{Name: binaries.Etcd, Path: etcd.Path, Args: args, Dir: p.socketDir, Out: etcd.Out, Err: etcd.Err})
	if err != nil {
		return err
	}
	// A gRPC client that is refused once waits a second before it dials again.
	if err = await(ctx, p.etcd, etcd.StartTimeout, p.dialEtcd); err == nil {
		p.Store, err = store.Open(etcd.URL.String(), p.etcdPrefix())
	}
	if err == nil {
		err = await(ctx, p.etcd, etcd.StartTimeout, func(ctx context.Context) error { return p.checkEtcd(ctx, Flag(args, "name")) })
	}
	if err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	return nil
}

func (p *Plane) checkEtcd(ctx context.Context, name string) error {
	members, version, err := p.Store.Identify(ctx)
	if err != nil {
		return err
	}
	if name != "" && !slices.Equal(members, []string{name}) {
		return errors.New("another etcd answers on its port")
	}
	p.EtcdVersion = version
	return nil
}

func (p *Plane) startAPIServer(ctx context.Context) (err error) {
	logs.Info(ctx, "starting kube-apiserver")
	if p.args, err = p.apiServerFlags(); err != nil {
		return err
	}
	if err := p.launchAPIServer(); err != nil {
		return err
	}
	return p.connect(ctx)
}

// connect makes the admin's clients, and waits until they can be used.
func (p *Plane) connect(ctx context.Context) (err error) {
	if p.Admin, err = p.AddUser("admin", []string{"system:masters"}, &rest.Config{QPS: 1000, Burst: 2000}); err != nil {
		return fmt.Errorf("adding the admin user: %w", err)
	}
	if p.Clients, err = kube.NewClients(p.Admin); err != nil {
		return err
	}
	return p.awaitAPI(ctx, func(ctx context.Context) error { return p.ready(ctx, lateHooks...) })
}

// RestartAPIServer runs an API server that has been ended again, with the same flags.
func (p *Plane) RestartAPIServer(ctx context.Context) error {
	if p.front != nil {
		p.front[binaries.APIServer].Close() // the new server is this process's own, and listens there itself
	}
	if err := p.launchAPIServer(); err != nil {
		return err
	}
	return p.AwaitHooks(ctx)
}

// AwaitHooks waits for the two start-up hooks that [Plane.Start] passes over. Until they have
// run, a built-in role or priority class that is deleted or changed comes back.
func (p *Plane) AwaitHooks(ctx context.Context) error {
	return p.awaitAPI(ctx, func(ctx context.Context) error { return p.ready(ctx) })
}

func (p *Plane) launchAPIServer() error {
	api := p.cp.APIServer
	process, err := p.run(child.Spec{Name: binaries.APIServer, Path: api.Path, Args: p.args, Env: p.apiServerEnv, Out: api.Out, Err: api.Err})
	if err == nil {
		p.apiServer.Store(process)
	}
	return err
}

// lateHooks are the start-up hooks that sleep a second before they create their objects. The rest of the
// start needs neither, and can go on meanwhile.
var lateHooks = []string{"poststarthook/rbac/bootstrap-roles", "poststarthook/scheduling/bootstrap-system-priority-classes"}

// ready asks the API server's readiness checks, but for those excluded.
func (p *Plane) ready(ctx context.Context, exclude ...string) error {
	request := p.Clients.Get("readyz")
	for _, check := range exclude {
		request.Param("exclude", check)
	}
	body, err := request.DoRaw(ctx)
	if err == nil || len(body) == 0 {
		return err
	}
	var failed []string
	for line := range strings.Lines(string(body)) {
		if !strings.HasPrefix(line, "[+]") {
			failed = append(failed, strings.TrimSpace(line))
		}
	}
	return errors.New(strings.Join(failed, "; "))
}

// AwaitBootstrap waits for the objects that the API server creates for itself.
func (p *Plane) AwaitBootstrap(ctx context.Context, seeded bool) error {
	core := p.Clients.CoreV1()
	return p.awaitAPI(ctx, func(ctx context.Context) error {
		if _, err := core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, "extension-apiserver-authentication", metav1.GetOptions{}); err != nil || seeded {
			return err
		}
		if err := p.ready(ctx); err != nil {
			return err
		}
		for _, name := range []string{metav1.NamespaceDefault, metav1.NamespacePublic, "kube-node-lease"} {
			if _, err := core.Namespaces().Get(ctx, name, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		_, err := core.Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
		return err
	})
}

func (p *Plane) awaitAPI(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := p.etcd.Bound(ctx)
	defer cancel()
	if err := await(ctx, p.APIServer(), p.cp.APIServer.StartTimeout, check); err != nil {
		return fmt.Errorf("starting kube-apiserver: %w", err)
	}
	return nil
}

// await polls check for as long as the server lives, up to limit.
func await(ctx context.Context, server *child.Process, limit time.Duration, check func(context.Context) error) error {
	ctx, cancel := server.Bound(ctx)
	defer cancel()
	ctx, cancel = poll.Within(ctx, limit)
	defer cancel()
	err := poll.Until(ctx, check)
	if err == nil {
		return nil
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w; %s", err, server.LastOutput())
	}
	return cmp.Or(server.Died(), err)
}

func (p *Plane) etcdPrefix() string { return cmp.Or(p.Flag("etcd-prefix"), "registry") }

func (p *Plane) run(spec child.Spec) (*child.Process, error) {
	if p.cfg.Group != nil {
		return p.cfg.Group.Start(spec)
	}
	spec.IsServer = true
	spec.Log = filepath.Join(p.cfg.LogDir, spec.Name+".log")
	return child.Start(spec)
}

// Port returns the port of the API server's address.
func (p *Plane) Port() string { return p.cp.APIServer.Port }
