package fault

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/frames"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/relay"
	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// logSize is how many requests a proxy remembers.
const logSize = 10000

// ErrClosed is the error of injecting a fault into a proxy that has been closed.
var ErrClosed = errors.New("the proxy is closed")

type failureHolder = blame.Holder

// Proxy is a TLS proxy on loopback. It admits only callers with its own
// credential, and acts as the upstream config's user. It is safe for concurrent use.
type Proxy struct {
	failureHolder
	relay      *relay.Relay
	kubeconfig []byte

	// mu guards the fields below, and all that changes in injections, exchanges and streams.
	mu        sync.Mutex
	active    []*Injection
	open      map[*exchange]struct{}
	log       []*Request
	informers informers
	closed    bool
}

// NewProxy starts a proxy in front of upstream.
func NewProxy(upstream *rest.Config) (*Proxy, error) {
	p := &Proxy{failureHolder: blame.Hold(blame.NewLog(context.Background(), nil)), open: map[*exchange]struct{}{}}
	var err error
	p.relay, err = relay.Start(upstream, relay.Options{Obstacle: p.obstacle, Wrap: func(next http.RoundTripper) http.RoundTripper {
		return kube.RoundTripperFunc(func(req *http.Request) (*http.Response, error) { return p.roundTrip(next, req) })
	}})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting a fault proxy: %w", err), blame.Of(p).Close())
	}
	if p.kubeconfig, err = kube.Kubeconfig(kube.Context{Name: "proxy", Config: p.RESTConfig()}); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// RESTConfig returns a new config that goes through the proxy.
func (p *Proxy) RESTConfig() *rest.Config { return p.relay.RESTConfig() }

// Kubeconfig returns a kubeconfig for the proxy that names no files.
func (p *Proxy) Kubeconfig() []byte { return slices.Clone(p.kubeconfig) }

// AllowImpersonation lets callers impersonate whomever the upstream config's
// user may. It has no effect if that config itself impersonates.
func (p *Proxy) AllowImpersonation() { p.relay.AllowImpersonation() }

// obstacle names a fault that is keeping back a resource's events now.
func (p *Proxy) obstacle(resource string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, i := range p.active {
		if i.obstructs != nil && i.obstructs(resource) {
			return i.name
		}
	}
	return ""
}

// Requests returns the last 10,000 requests, in the order they arrived.
func (p *Proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var out []Request
	for _, r := range p.log {
		out = append(out, *r)
	}
	return out
}

// Err returns the proxy's own failures, such as held events overflowing their buffer.
func (p *Proxy) Err() error { return blame.Of(p).Err() }

// Close cuts all connections and ends all faults. It also returns the proxy's
// failures, unless [Proxy.Err] has returned them or they have failed a test.
func (p *Proxy) Close() error {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.relay.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.active) > 0 {
		p.active[0].end()
	}
	return blame.Of(p).Close()
}

// Inject puts a fault into effect, for open watches too, until it is removed.
// An invalid fault is refused.
func (p *Proxy) Inject(f Fault) (*Injection, error) {
	if f == nil {
		return nil, errors.New("the fault is nil")
	}
	i := &Injection{proxy: p, name: fmt.Sprintf("%T%+v", f, f), hit: make(chan struct{}), removed: make(chan struct{})}
	var err error
	if i.behaviour, err = f.behaviour(i); err != nil {
		return nil, fmt.Errorf("invalid %s: %w", i, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, ErrClosed
	}
	p.active = append(p.active, i)
	for x := range p.open {
		if i.onOpen != nil {
			i.onOpen(x)
		}
		x.changed.Send()
	}
	return i, nil
}

// exchange is a request in progress.
type exchange struct {
	*Request
	http     *http.Request
	informer bool // the list or watch of a client-go informer
	cancel   context.CancelFunc
	changed  poll.Signal

	sent bool // it has been passed on to the server

	stream *stream // set once a watch has been answered
	// interruptions decide what a watch's caller gets, before its queue does.
	interruptions []interruption
}

// send continues an exchange towards the server.
type send func() (*http.Response, error)

func (p *Proxy) roundTrip(upstream http.RoundTripper, req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	req = req.WithContext(ctx)
	x := &exchange{Request: describe(req), http: req, cancel: cancel, changed: poll.NewSignal()}
	watch := x.Verb == "watch" && req.Header.Get("Upgrade") == ""
	if watch {
		frames.AskReadable(req.Header)
	}
	p.mu.Lock()
	x.informer = p.informers.recognise(x)
	p.open[x] = struct{}{}
	p.log = append(p.log[max(0, len(p.log)+1-logSize):], x.Request)
	faults := slices.Clone(p.active)
	p.mu.Unlock()
	done := func() {
		cancel()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.open, x)
	}

	resp, err := chain(x, faults, func() (*http.Response, error) {
		x.sent = true
		return upstream.RoundTrip(req)
	})()
	if err != nil {
		done()
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	x.Code = resp.StatusCode
	if watch && resp.StatusCode == http.StatusOK {
		p.informers.watching(x)
	}
	switch {
	case resp.StatusCode == http.StatusSwitchingProtocols:
		context.AfterFunc(ctx, func() { // the body must stay writable
			_ = resp.Body.Close()
			done()
		})
	case watch && resp.StatusCode == http.StatusOK:
		x.stream = newStream(p, x, resp)
		resp.Body = request.Body{Reader: x.stream, Original: resp.Body, Closed: done}
	default:
		resp.Body = request.Body{Reader: resp.Body, Original: resp.Body, Closed: done}
	}
	return resp, nil
}

// chain puts the faults before last: partitions first, since nothing gets past
// one, and the others in the order of their injection.
func chain(x *exchange, faults []*Injection, last send) send {
	for _, outermost := range []bool{false, true} {
		for _, i := range slices.Backward(faults) {
			if next := last; i.onRequest != nil && i.outermost == outermost {
				last = func() (*http.Response, error) { return i.onRequest(x, next) }
			}
		}
	}
	return last
}
