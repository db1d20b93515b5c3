package fault

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

type (
	failureHolder = blame.Holder
	tapHolder     = tap.Holder
)

// Proxy is a TLS proxy on loopback. It admits only callers with its own
// credential, and acts as the upstream config's user. It is safe for concurrent use.
type Proxy struct {
	failureHolder
	tapHolder
	door       *tap.Door
	kubeconfig []byte
}

// NewProxy starts a proxy in front of upstream.
func NewProxy(upstream *rest.Config) (*Proxy, error) {
	failures := blame.NewLog(context.Background(), nil)
	// Its callers' own taps have the same requests in the cluster's history.
	t := tap.New(tap.Config{Actor: history.Actor{Name: "the proxy", Role: history.Proxy}, History: history.NewLog(""), Failures: failures})
	door, err := t.OpenDoor(upstream, nil)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting a fault proxy: %w", err), failures.Close())
	}
	p := &Proxy{failureHolder: blame.NewHolder(failures), tapHolder: tap.NewHolder(t), door: door}
	if p.kubeconfig, err = kube.Kubeconfig(kube.Context{Name: "proxy", Config: p.RESTConfig()}); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// RESTConfig returns a new config that goes through the proxy.
func (p *Proxy) RESTConfig() *rest.Config { return p.door.RESTConfig() }

// Kubeconfig returns a kubeconfig for the proxy that names no files.
func (p *Proxy) Kubeconfig() []byte { return slices.Clone(p.kubeconfig) }

// AllowImpersonation lets callers impersonate whomever the upstream config's
// user may. It has no effect if that config itself impersonates.
func (p *Proxy) AllowImpersonation() { p.door.AllowImpersonation() }

// Inject is the function [Inject] for this proxy.
func (p *Proxy) Inject(f Fault) (*Injection, error) { return Inject(p, f) }

// Requests is the function [Requests] for this proxy.
func (p *Proxy) Requests() []Request { return Requests(p) }

// Err returns the proxy's own failures, such as held events overflowing their buffer.
func (p *Proxy) Err() error { return blame.Of(p).Err() }

// Close cuts all connections and ends all faults. It also returns the proxy's
// failures, unless [Proxy.Err] has returned them or they have failed a test.
func (p *Proxy) Close() error {
	p.door.Close()
	tap.Of(p).Close()
	return blame.Of(p).Close()
}
