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
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/binaries"
	"github.com/steadyenv/steadyenv/internal/child"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/ports"
	"github.com/steadyenv/steadyenv/internal/settings"
)

// Plane is one control plane.
type Plane struct {
	env         *envtest.Environment
	settings    settings.Settings
	dir, logDir string
	member      string // tells our etcd from another on its port
	ports       ports.Set
	args        []string // the API server's

	ownAPIPort, ownEtcdPort, ownData bool

	etcd, apiServer *child.Process

	// Set by Start.
	Etcd    *clientv3.Client
	Config  *rest.Config
	Clients *kube.Clients
}

// Prepare fills in env with binaries, addresses and certificates. Nothing
// runs yet. Stop releases what it reserves.
func Prepare(env *envtest.Environment, bins binaries.Set, s settings.Settings, dir, logDir string) (*Plane, error) {
	p := &Plane{env: env, settings: s, dir: dir, logDir: logDir, member: "steadyenv-" + rand.Text()}
	if err := p.prepare(bins); err != nil {
		p.ports.Release()
		return nil, err
	}
	return p, nil
}

func (p *Plane) prepare(bins binaries.Set) error {
	env, cp := p.env, &p.env.ControlPlane
	if cp.Etcd == nil {
		cp.Etcd = &envtest.Etcd{}
	}
	api, etcd := cp.GetAPIServer(), cp.Etcd
	if env.AttachControlPlaneOutput = env.AttachControlPlaneOutput || p.settings.AttachOutput; env.AttachControlPlaneOutput {
		api.Out, api.Err = cmp.Or[io.Writer](api.Out, os.Stdout), cmp.Or[io.Writer](api.Err, os.Stderr)
		etcd.Out, etcd.Err = cmp.Or[io.Writer](etcd.Out, os.Stdout), cmp.Or[io.Writer](etcd.Err, os.Stderr)
	}
	const generous = 3 * time.Minute
	api.StartTimeout = cmp.Or(env.ControlPlaneStartTimeout, p.settings.StartTimeout, api.StartTimeout, generous)
	etcd.StartTimeout = cmp.Or(env.ControlPlaneStartTimeout, p.settings.StartTimeout, etcd.StartTimeout, generous)
	etcd.StopTimeout = cmp.Or(env.ControlPlaneStopTimeout, p.settings.StopTimeout, etcd.StopTimeout, 20*time.Second)

	if api.SecurePort != 0 {
		api.Port = strconv.Itoa(api.SecurePort)
	}
	p.ownAPIPort, p.ownEtcdPort, p.ownData = api.Port == "", etcd.URL == nil, etcd.DataDir == ""
	p.ownData = p.ownData && Flag(append(etcd.Configure().AsStrings(nil), etcd.Args...), "data-dir") == ""
	api.Address = cmp.Or(api.Address, ports.Loopback)
	etcd.DataDir = cmp.Or(etcd.DataDir, filepath.Join(p.dir, "etcd"))
	api.CertDir = cmp.Or(api.CertDir, filepath.Join(p.dir, "certs"))
	if err := errors.Join(os.MkdirAll(api.CertDir, 0o700), p.choosePorts()); err != nil {
		return err
	}

	// envtest makes certificates and its authenticator only inside Start. With
	// no binary to run, Start does that much and returns.
	api.Path = filepath.Join(p.dir, "no-binary")
	err := api.Start()
	api.Path, etcd.Path, cp.KubectlPath = bins.APIServer.Path, bins.Etcd.Path, cmp.Or(bins.Kubectl.Path, cp.KubectlPath)
	if !errors.Is(err, os.ErrNotExist) && !strings.Contains(fmt.Sprint(err), "no-binary") || api.Authn == nil {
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
func (p *Plane) choosePorts() error {
	api, etcd := p.env.ControlPlane.APIServer, p.env.ControlPlane.Etcd
	if p.ownAPIPort {
		port, err := p.ports.Reserve()
		if err != nil {
			return err
		}
		api.Port, api.SecurePort = strconv.Itoa(port), port
	}
	if p.ownEtcdPort {
		port, err := p.ports.Reserve()
		if err != nil {
			return err
		}
		etcd.URL = &url.URL{Scheme: "http", Host: ports.Address(port)}
	}
	api.EtcdURL = etcd.URL
	return nil
}

// Flag returns the value of one of the API server's flags, or "".
func (p *Plane) Flag(name string) string { return Flag(p.args, name) }

// Prefix returns what the API server's keys in etcd begin with.
func (p *Plane) Prefix() string {
	return path.Join("/", cmp.Or(p.Flag("etcd-prefix"), "registry")) + "/"
}

// OwnsStorage reports whether all of the API server's data is in our etcd.
func (p *Plane) OwnsStorage() bool {
	return p.Flag("etcd-servers") == p.env.ControlPlane.Etcd.URL.String() && p.Flag("etcd-servers-overrides") == ""
}

// Disposable reports whether the data begins empty, is ours alone, and is not encrypted.
func (p *Plane) Disposable() bool {
	return p.ownData && p.OwnsStorage() && p.Flag("encryption-provider-config") == ""
}

// Shape returns all that decides what a new server stores, or nil unless its
// data is disposable.
func (p *Plane) Shape() ([]string, error) {
	cp := &p.env.ControlPlane
	if !p.Disposable() {
		return nil, nil
	}
	shape := shapingFlags(p.args)
	for _, binary := range []string{cp.APIServer.Path, cp.Etcd.Path} {
		fingerprint, err := binaries.Fingerprint(binary)
		if err != nil {
			return nil, err
		}
		shape = append(shape, fingerprint)
	}
	return shape, nil
}

// Servers returns the running processes.
func (p *Plane) Servers() []*child.Process { return []*child.Process{p.etcd, p.apiServer} }

// Died returns the error of a server that has exited, or nil.
func (p *Plane) Died() error {
	return errors.Join(p.etcd.Died(), p.apiServer.Died())
}

// Bound returns a context that also ends when a server does, with that as its cause.
func (p *Plane) Bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancelEtcd := p.etcd.Bound(ctx)
	ctx, cancelAPI := p.apiServer.Bound(ctx)
	return ctx, func() {
		cancelAPI()
		cancelEtcd()
	}
}

// Stop ends the servers. They are killed, since their data is disposable and
// a graceful stop waits for every open watch; only an etcd whose directory is
// the user's gets time to flush.
func (p *Plane) Stop(ctx context.Context) error {
	p.halt(ctx)
	p.ports.Release()
	return p.env.ControlPlane.APIServer.Authn.Stop()
}

func (p *Plane) halt(ctx context.Context) {
	if p.Clients != nil {
		p.Clients.Close()
	}
	if p.Etcd != nil {
		_ = p.Etcd.Close()
	}
	if p.apiServer != nil {
		p.apiServer.Kill()
	}
	if p.etcd == nil {
		return
	}
	if p.ownData {
		p.etcd.Kill()
	} else {
		p.etcd.Stop(ctx, p.env.ControlPlane.Etcd.StopTimeout)
	}
}
