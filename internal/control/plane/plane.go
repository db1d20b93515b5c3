// Package plane runs the etcd and kube-apiserver that an envtest.Environment describes.
package plane

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/host/forward"
	"github.com/steadyenv/steadyenv/internal/host/keeper"
	"github.com/steadyenv/steadyenv/internal/host/ports"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

// Config is what a plane is made from.
type Config struct {
	*blueprint.Blueprint
	Dir, LogDir string
	// Group, if set, runs the servers so that they outlive this process. Dir is then its directory.
	Group *keeper.Group
}

// Plane is one control plane.
type Plane struct {
	cfg       Config
	cp        envtest.ControlPlane
	member    string // tells our etcd from another on its port
	ports     ports.Set
	sockets   *workdir.Dir // of a private etcd
	socketDir string
	args      []string // the API server's

	ownAPIPort, ownEtcdPort, ownData bool
	// front is nil unless the servers are kept ones. It has the forwarders from this plane's addresses to them, by the server's name.
	// They end with this process, so nothing that it leaves behind can write, whatever its credentials.
	front        map[string]*forward.Forwarder
	apiServerEnv []string

	etcd      *child.Process
	apiServer atomic.Pointer[child.Process]
	mu        sync.Mutex // guards the serial numbers of the authenticator's CA

	// Set by Start.
	Store       *store.Store
	Admin       *rest.Config
	Clients     *kube.Clients
	EtcdVersion string
}

// Prepare chooses addresses and makes certificates. Nothing runs yet. Stop
// releases what it reserves.
func Prepare(ctx context.Context, cfg Config) (*Plane, error) {
	given := cfg.Env.ControlPlane
	api, etcd := *cmp.Or(given.APIServer, &envtest.APIServer{}), *cmp.Or(given.Etcd, &envtest.Etcd{})
	p := &Plane{cfg: cfg, member: "steadyenv-" + rand.Text(), cp: envtest.ControlPlane{APIServer: &api, Etcd: &etcd, KubectlPath: given.KubectlPath}}
	if err := p.prepare(ctx); err != nil {
		return nil, errors.Join(err, p.release())
	}
	return p, nil
}

func (p *Plane) prepare(ctx context.Context) error {
	env, cp, bins := p.cfg.Env, &p.cp, p.cfg.Servers.Binaries
	api, etcd := cp.APIServer, cp.Etcd
	if env.AttachControlPlaneOutput || p.cfg.Settings.AttachOutput {
		api.Out, api.Err = cmp.Or[io.Writer](api.Out, os.Stdout), cmp.Or[io.Writer](api.Err, os.Stderr)
		etcd.Out, etcd.Err = cmp.Or[io.Writer](etcd.Out, os.Stdout), cmp.Or[io.Writer](etcd.Err, os.Stderr)
	}
	const generous = 3 * time.Minute
	api.StartTimeout = cmp.Or(env.ControlPlaneStartTimeout, p.cfg.Settings.StartTimeout, api.StartTimeout, generous)
	etcd.StartTimeout = cmp.Or(env.ControlPlaneStartTimeout, p.cfg.Settings.StartTimeout, etcd.StartTimeout, generous)
	etcd.StopTimeout = cmp.Or(env.ControlPlaneStopTimeout, p.cfg.Settings.StopTimeout, etcd.StopTimeout, 20*time.Second)

	if api.SecurePort != 0 {
		api.Port = strconv.Itoa(api.SecurePort)
	}
	p.ownAPIPort, p.ownEtcdPort, p.ownData = api.Port == "", etcd.URL == nil, etcd.DataDir == ""
	p.ownData = p.ownData && Flag(append(etcd.Configure().AsStrings(nil), etcd.Args...), "data-dir") == ""
	if p.ownEtcdPort {
		if err := p.useSockets(ctx); err != nil {
			return err
		}
	}
	api.Authn = cmp.Or[envtest.Authn](api.Authn, &fileAuthn{})
	api.Address = cmp.Or(api.Address, ports.Loopback)
	etcd.DataDir = cmp.Or(etcd.DataDir, filepath.Join(p.cfg.Dir, "etcd"))
	api.CertDir = cmp.Or(api.CertDir, filepath.Join(p.cfg.Dir, "certs"))
	if err := errors.Join(os.MkdirAll(api.CertDir, 0o700), p.choosePorts()); err != nil {
		return err
	}

	// envtest makes certificates only inside Start. If the binary does not exist, Start makes them and then fails.
	api.Path = filepath.Join(p.cfg.Dir, "no-binary")
	err := api.Start()
	api.Path, etcd.Path, cp.KubectlPath = bins.APIServer.Path, bins.Etcd.Path, cmp.Or(bins.Kubectl.Path, cp.KubectlPath)
	if !errors.Is(err, os.ErrNotExist) && !strings.Contains(fmt.Sprint(err), "no-binary") {
		return fmt.Errorf("preparing certificates: %w", err)
	}
	if len(api.CA) == 0 {
		// envtest keeps a certificate that it finds in CertDir, and then knows no CA.
		if api.CA, err = os.ReadFile(filepath.Join(api.CertDir, "apiserver.crt")); err != nil {
			return err
		}
	}
	if err := api.Authn.Start(); err != nil {
		return fmt.Errorf("starting the authenticator: %w", err)
	}
	p.args, err = p.apiServerFlags()
	return err
}

// choosePorts picks new ports, except for those that the user fixed.
func (p *Plane) choosePorts() (err error) {
	api, etcd := p.cp.APIServer, p.cp.Etcd
	if p.ownAPIPort {
		api.SecurePort, err = p.ports.Reserve()
		api.Port = strconv.Itoa(api.SecurePort)
	}
	if p.ownEtcdPort && err == nil {
		var port int
		port, err = p.ports.Reserve()
		etcd.URL = &url.URL{Scheme: "http", Host: ports.Address(port)}
	}
	api.EtcdURL = etcd.URL
	return err
}

// Flag returns the value of one of the API server's flags, or "".
func (p *Plane) Flag(name string) string { return Flag(p.args, name) }

// FlagValues returns every item given for one of the API server's list flags.
func (p *Plane) FlagValues(name string) (values []string) {
	for _, arg := range p.args {
		if list, ok := strings.CutPrefix(arg, "--"+name+"="); ok && list != "" {
			values = append(values, strings.Split(list, ",")...)
		}
	}
	return values
}

// AddUser returns a copy of base with the credentials of a new user.
func (p *Plane) AddUser(name string, groups []string, base *rest.Config) (*rest.Config, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	user, err := p.cp.AddUser(envtest.User{Name: name, Groups: groups}, base)
	if err != nil {
		return nil, err
	}
	return user.Config(), nil
}

// OwnsStorage reports whether all of the API server's data is in our etcd.
func (p *Plane) OwnsStorage() bool {
	return p.Flag("etcd-servers") == p.cp.Etcd.URL.String() && p.Flag("etcd-servers-overrides") == ""
}

// BeginsEmpty reports whether the data began empty, is all in our etcd, and is not encrypted.
func (p *Plane) BeginsEmpty() bool {
	return p.ownData && p.OwnsStorage() && p.Flag("encryption-provider-config") == ""
}

// Shape returns all that decides what a new server stores, or nil unless
// [Plane.BeginsEmpty].
func (p *Plane) Shape(ctx context.Context) ([]string, error) {
	if !p.BeginsEmpty() {
		return nil, nil
	}
	shape := shapingFlags(p.args)
	for _, binary := range []string{p.cp.APIServer.Path, p.cp.Etcd.Path} {
		fingerprint, err := binaries.Fingerprint(ctx, binary)
		if err != nil {
			return nil, err
		}
		shape = append(shape, fingerprint)
	}
	return shape, nil
}

// Etcd returns etcd's process.
func (p *Plane) Etcd() *child.Process { return p.etcd }

// APIServer returns the API server's latest process.
func (p *Plane) APIServer() *child.Process { return p.apiServer.Load() }

// Died returns the error of a server that has exited, or nil.
func (p *Plane) Died() error {
	return errors.Join(p.etcd.Died(), p.APIServer().Died())
}

// Bound returns a context that also ends when a server does, with that as its cause.
func (p *Plane) Bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := p.etcd.Bound(ctx)
	ctx, _ = p.APIServer().Bound(ctx) // cancel ends this context too
	return ctx, cancel
}

// Stop ends the servers. They are killed, since their data is disposable and
// a graceful stop waits for every open watch; only an etcd whose directory is
// the user's gets time to flush.
func (p *Plane) Stop(ctx context.Context) error {
	p.halt(ctx)
	return errors.Join(p.release(), p.cp.APIServer.Authn.Stop())
}

func (p *Plane) release() error {
	p.ports.Release()
	if p.sockets == nil {
		return nil
	}
	return p.sockets.Remove()
}

// halt closes the plane's connections and ends its servers. Kept servers go on running.
func (p *Plane) halt(ctx context.Context) {
	if p.Clients != nil {
		p.Clients.Close()
	}
	if p.Store != nil {
		p.Store.Close()
	}
	for _, forwarder := range p.front {
		forwarder.Close()
	}
	for _, server := range []*child.Process{p.APIServer(), p.etcd} {
		switch {
		case server == nil:
		case p.front != nil:
			server.Detach()
		case server == p.etcd && !p.ownData:
			server.Stop(ctx, p.cp.Etcd.StopTimeout)
		default:
			server.Kill()
		}
	}
}
