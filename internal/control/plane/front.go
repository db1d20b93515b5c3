package plane

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/forward"
	"github.com/steadyenv/steadyenv/internal/host/keeper"
	"github.com/steadyenv/steadyenv/internal/host/ports"
)

// Kept is what a later process needs, besides their group, to use kept servers.
type Kept struct {
	Port   int
	CA     []byte
	Issuer string // of service account tokens
	// FrontPorts are those through which earlier holders reached the API server.
	FrontPorts []int
}

// Leave lets go of servers that [Config.Group] runs, and describes them.
func (p *Plane) Leave() (Kept, error) {
	p.Clients.Close()
	p.Store.Close()
	p.APIServer().Detach()
	p.etcd.Detach()
	return Kept{Port: p.cp.APIServer.SecurePort, CA: p.cp.APIServer.CA, Issuer: p.Flag("service-account-issuer")}, p.release()
}

// ChooseFrontPort gives the plane an address that no earlier holder has had, and adds it to theirs.
func (p *Plane) ChooseFrontPort(k *Kept) (err error) {
	for err == nil && slices.Contains(k.FrontPorts, p.cp.APIServer.SecurePort) {
		err = p.choosePorts()
	}
	k.FrontPorts = append(k.FrontPorts, p.cp.APIServer.SecurePort)
	return err
}

// Front connects the plane to kept servers that a group already runs, in place of [Plane.Start]. It returns when they have answered.
// [Plane.Stop] and [Plane.Discard] then leave them running.
func (p *Plane) Front(ctx context.Context, group *keeper.Group, k Kept) (err error) {
	api, etcdSocket := p.cp.APIServer, filepath.Join(group.Dir, clientSocket)
	api.CA, p.cp.Etcd.DataDir, p.front = k.CA, filepath.Join(group.Dir, "etcd"), map[string]*forward.Forwarder{}
	if err := errors.Join(os.RemoveAll(api.CertDir), os.CopyFS(api.CertDir, os.DirFS(filepath.Join(group.Dir, "certs")))); err != nil {
		return err
	}
	if p.args, err = p.apiServerFlags(); err != nil {
		return err
	}
	// A restarted server must accept the tokens that the kept one has issued.
	p.args = append(slices.DeleteFunc(p.args, func(arg string) bool {
		return arg == "--service-account-issuer="+api.SecureServing.URL("https", "/").String()
	}), "--service-account-issuer="+k.Issuer)
	if p.etcd, err = group.Adopt(binaries.Etcd); err != nil {
		return err
	}
	apiServer, err := group.Adopt(binaries.APIServer)
	if err != nil {
		return err
	}
	p.apiServer.Store(apiServer)
	for server, way := range map[string]struct{ network, from, to string }{
		binaries.Etcd:      {"unix", p.cp.Etcd.URL.Path, etcdSocket},
		binaries.APIServer: {"tcp4", ports.Address(api.SecurePort), ports.Address(k.Port)},
	} {
		forwarder, err := forward.Start(way.network, way.from, way.to)
		if err != nil {
			return err
		}
		p.front[server] = forwarder
	}
	if p.Store, err = store.Open("unix://"+etcdSocket, p.etcdPrefix()); err != nil {
		return err
	}
	ctx, cancel := poll.Within(ctx, keptAnswerLimit)
	defer cancel()
	return p.connect(ctx)
}

// keptAnswerLimit is how long a kept server may take to say that it is ready.
const keptAnswerLimit = 10 * time.Second

// ControlPlane returns the plane's own copy, with its addresses.
func (p *Plane) ControlPlane() *envtest.ControlPlane { return &p.cp }
