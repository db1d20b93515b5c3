// Package relay is a TLS server on loopback that passes requests on to an API
// server as one user, for callers that have its token.
package relay

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/host/loopback"
	"github.com/steadyenv/steadyenv/internal/host/ports"
)

// Relay is a running relay.
type Relay struct {
	config  *rest.Config
	server  *loopback.Server
	closers []func()

	upstream     string // its host
	impersonates bool   // the upstream config does
	obstacle     func(resource string) string
	mayActAs     atomic.Bool
	writes       request.Finisher
}

// abandonedWrite is how long a write goes on after its caller has left.
const abandonedWrite = 5 * time.Second

// Options say what a relay does besides passing requests on.
type Options struct {
	// Wrap puts behaviour around the transport that reaches the API server. An
	// error from it, or from a response's body, breaks off the caller's request.
	Wrap func(upstream http.RoundTripper) http.RoundTripper
	// Obstacle, if set, names the fault that keeps a resource's events from the callers, or returns "".
	Obstacle func(resource string) string
}

// Start listens on a free port.
func Start(upstream *rest.Config, opts Options) (*Relay, error) {
	if upstream == nil || upstream.Host == "" {
		return nil, errors.New("the upstream REST config is nil or has no host")
	}
	target, _, err := rest.DefaultServerUrlFor(upstream)
	if err != nil {
		return nil, err
	}
	r := &Relay{upstream: target.Host, impersonates: upstream.Impersonate.UserName != "", obstacle: opts.Obstacle}
	transport, err := r.transport(upstream)
	if err != nil {
		return nil, err
	}
	cert, caPEM, err := loopback.Certificate()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp4", ports.Address(0))
	if err != nil {
		return nil, err
	}
	r.config = &rest.Config{
		Host: "https://" + listener.Addr().String(), BearerToken: rand.Text(),
		TLSClientConfig: rest.TLSClientConfig{CAData: caPEM},
		ContentConfig:   upstream.ContentConfig, UserAgent: upstream.UserAgent,
		QPS: upstream.QPS, Burst: upstream.Burst, Timeout: upstream.Timeout,
	}
	proxy := &httputil.ReverseProxy{
		Rewrite: func(req *httputil.ProxyRequest) {
			req.Out.URL.RawQuery = req.In.URL.RawQuery // as sent, even where Go cannot parse it
			req.SetURL(target)
			req.Out.Header.Del("Authorization")
		},
		Transport:    opts.Wrap(transport),
		BufferPool:   buffers{},
		ErrorLog:     loopback.Silent,
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	r.server = loopback.Serve(listener, []tls.Certificate{cert}, r.guard(proxy))
	running.Store(Host(r.config), r)
	return r, nil
}

// transport reaches upstream over HTTP/2, and over HTTP/1.1 for the upgrades
// of exec and port-forward.
func (r *Relay) transport(upstream *rest.Config) (http.RoundTripper, error) {
	build := func(protocols []string) (http.RoundTripper, error) {
		cfg, closeAll := kube.OwnConnections(upstream)
		r.closers = append(r.closers, closeAll)
		cfg.DisableCompression, cfg.NextProtos = true, protocols
		return rest.TransportFor(cfg)
	}
	usual, err := build(upstream.NextProtos)
	if err != nil {
		return nil, err
	}
	upgrading, err := build([]string{"http/1.1"})
	if err != nil {
		return nil, err
	}
	return kube.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if req.Header.Get("Upgrade") != "" {
			return upgrading.RoundTrip(req)
		}
		if request.Parse(req.Method, req.URL).IsWrite() {
			return r.writes.RoundTrip(usual, req, func() time.Duration { return abandonedWrite })
		}
		return usual.RoundTrip(req)
	}), nil
}

func (r *Relay) guard(next http.Handler) http.Handler {
	want := []byte("Bearer " + r.config.BearerToken)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if subtle.ConstantTimeCompare([]byte(req.Header.Get("Authorization")), want) != 1 {
			refuse(w, apierrors.NewUnauthorized("this proxy admits only callers with its own kubeconfig").Status())
			return
		}
		for name := range req.Header {
			if strings.HasPrefix(name, "Impersonate-") && !r.mayActAs.Load() {
				refuse(w, metav1.Status{
					Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden,
					Message: "this proxy acts only as the user it was made for; make another for a REST config that impersonates",
				})
				return
			}
		}
		next.ServeHTTP(w, req)
	})
}

func refuse(w http.ResponseWriter, status metav1.Status) {
	status.Kind, status.APIVersion = "Status", "v1"
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // the caller may have gone
}

// RESTConfig returns a new config that reaches the relay.
func (r *Relay) RESTConfig() *rest.Config { return rest.CopyConfig(r.config) }

// AllowImpersonation leaves it to the server whether the upstream user may act
// as another. It has no effect if the upstream config impersonates, because a
// caller's header would then replace that one, and use the rights behind it.
func (r *Relay) AllowImpersonation() { r.mayActAs.Store(!r.impersonates) }

// AwaitAbandoned is for when the caller has gone. It returns when the relay has
// noticed that, and the server has answered the writes that were passed on.
func (r *Relay) AwaitAbandoned(ctx context.Context) error {
	const noticing = time.Second
	hungUp, cancel := context.WithTimeout(ctx, noticing)
	defer cancel()
	r.server.AwaitNoCaller(hungUp)
	return RouteTo(Host(r.config)).AwaitWrites(ctx)
}

// Close breaks off all requests, and waits until the server has answered the
// writes that it had passed on.
func (r *Relay) Close() {
	running.CompareAndDelete(Host(r.config), r)
	r.server.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*abandonedWrite)
	defer cancel()
	_ = r.writes.Wait(ctx) // each ends by itself after abandonedWrite
	for _, closeAll := range r.closers {
		closeAll()
	}
}

const bufferSize = 32 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferSize]byte) }}

type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*[bufferSize]byte)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*[bufferSize]byte)(b)) }
