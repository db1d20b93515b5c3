package tap

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/net/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/frames"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/host/loopback"
	"github.com/steadyenv/steadyenv/internal/host/ports"
)

// Door is a TLS server on loopback through which another process reaches a tap.
// It passes requests on to an API server as one user, for callers that have its token.
type Door struct {
	config  *rest.Config
	token   string
	server  *loopback.Server
	link    *Link
	closers []func()

	impersonates bool // the upstream config does
	mayActAs     atomic.Bool

	target    *url.URL
	anonymous *rest.Config                          // the upstream config without its credentials
	others    atomic.Pointer[httputil.ReverseProxy] // for callers without the token, or nil
}

// OpenDoor listens on a free port. filter, if it is not nil, stands between the faults and the server.
func (t *Tap) OpenDoor(upstream *rest.Config, filter Handler) (*Door, error) {
	if upstream == nil || upstream.Host == "" {
		return nil, errors.New("the upstream REST config is nil or has no host")
	}
	target, _, err := rest.DefaultServerUrlFor(upstream)
	if err != nil {
		return nil, err
	}
	d := &Door{
		token: rand.Text(), target: target, impersonates: upstream.Impersonate.UserName != "", anonymous: rest.AnonymousClientConfig(upstream),
	}
	// The door cannot tell whether a process that hangs up has ended, so it lets each of its writes finish.
	d.link = &Link{tap: t, filter: filter, isDoor: true, ending: func() bool { return true }}
	transport, err := d.transport(upstream)
	if err != nil {
		return nil, err
	}
	if d.server, err = loopback.Listen(tls.NoClientCert, d.guard(d.proxy(transport))); err != nil {
		return nil, err
	}
	d.config = &rest.Config{
		Host: "https://" + ports.Address(d.server.Port), BearerToken: d.token,
		TLSClientConfig: rest.TLSClientConfig{CAData: d.server.CA},
		ContentConfig:   upstream.ContentConfig, UserAgent: upstream.UserAgent,
		QPS: upstream.QPS, Burst: upstream.Burst, Timeout: upstream.Timeout,
	}
	hosts.Store(Host(d.config), d)
	return d, nil
}

func (d *Door) proxy(transport http.RoundTripper) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite: func(req *httputil.ProxyRequest) {
			req.Out.URL.RawQuery = req.In.URL.RawQuery // as sent, even where Go cannot parse it
			req.SetURL(d.target)
			if d.hasToken(req.In) {
				req.Out.Header.Del("Authorization")
			}
		},
		Transport:    d.link.Wrap(transport),
		BufferPool:   buffers{},
		ErrorLog:     loopback.Silent,
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
}

// transport reaches upstream over HTTP/2, and over HTTP/1.1 for the upgrades
// of exec and port-forward.
func (d *Door) transport(upstream *rest.Config) (http.RoundTripper, error) {
	build := func(protocols []string) (http.RoundTripper, error) {
		cfg, closeAll := kube.OwnConnections(upstream)
		d.closers = append(d.closers, closeAll)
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
		return usual.RoundTrip(req)
	}), nil
}

func (d *Door) hasToken(req *http.Request) bool {
	return subtle.ConstantTimeCompare([]byte(req.Header.Get("Authorization")), []byte("Bearer "+d.token)) == 1
}

func (d *Door) guard(next *httputil.ReverseProxy) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !d.hasToken(req) {
			if others := d.others.Load(); others != nil {
				relay(others, w, req)
			} else {
				refuse(w, apierrors.NewUnauthorized("this proxy admits only callers with its own kubeconfig").Status())
			}
			return
		}
		for name := range req.Header {
			if strings.HasPrefix(name, "Impersonate-") && !d.mayActAs.Load() {
				refuse(w, metav1.Status{
					Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden,
					Message: "this proxy acts only as the user it was made for; make another for a REST config that impersonates",
				})
				return
			}
		}
		relay(next, w, req)
	})
}

func refuse(w http.ResponseWriter, status metav1.Status) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(int(status.Code))
	_, _ = w.Write(encode(status)) // the caller may have gone
}

// RESTConfig returns a new config that reaches the door.
func (d *Door) RESTConfig() *rest.Config { return rest.CopyConfig(d.config) }

// AllowImpersonation leaves it to the server whether the upstream user may act
// as another. It has no effect if the upstream config impersonates, because a
// caller's header would then replace that one, and use the rights behind it.
func (d *Door) AllowImpersonation() { d.mayActAs.Store(!d.impersonates) }

// AdmitOthers passes on the requests that lack the door's token too, with no credentials but
// their own, such as a service account's token. The server then decides who the caller is.
func (d *Door) AdmitOthers() error {
	transport, err := d.transport(d.anonymous)
	if err == nil {
		d.others.Store(d.proxy(transport))
	}
	return err
}

// Close breaks off all requests, and waits until the server has answered the
// writes that it had passed on.
func (d *Door) Close() {
	hosts.CompareAndDelete(Host(d.config), d)
	d.link.Cut()
	d.server.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*directGrace)
	defer cancel()
	_ = d.link.Drain(ctx) // each write ends by itself after its grace
	for _, closeAll := range d.closers {
		closeAll()
	}
}

const bufferSize = 32 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferSize]byte) }}

type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*[bufferSize]byte)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*[bufferSize]byte)(b)) }

// relay passes a request on. A watch over WebSocket goes on as a plain watch, so that the tap
// follows it and faults apply to it, and its events come back as the messages that the server would send.
func relay(proxy *httputil.ReverseProxy, w http.ResponseWriter, req *http.Request) {
	if !strings.EqualFold(req.Header.Get("Upgrade"), "websocket") || request.Parse(req.Method, req.URL).Verb != "watch" {
		proxy.ServeHTTP(w, req)
		return
	}
	ctx, hangUp := context.WithCancel(req.Context())
	defer hangUp()
	plain, translating := req.Clone(ctx), *proxy
	plain.Header.Del("Upgrade")
	frames.AskReadable(plain.Header)
	translating.ModifyResponse = func(resp *http.Response) error {
		if resp.StatusCode != http.StatusOK {
			return nil
		}
		websocket.Handler(func(socket *websocket.Conn) {
			go func() {
				defer hangUp()
				_, _ = io.Copy(io.Discard, socket) // reading answers pings, and ends when the caller closes the socket
			}()
			sendEvents(socket, resp)
		}).ServeHTTP(w, req)
		return io.EOF // the proxy has nothing left to send
	}
	translating.ServeHTTP(w, plain)
}

// sendEvents sends JSON as text messages, and protobuf as binary messages without their lengths.
func sendEvents(socket *websocket.Conn, resp *http.Response) {
	framing, skip := frames.Of(resp), 0
	if framing == frames.Protobuf {
		socket.PayloadType, skip = websocket.BinaryFrame, 4
	}
	for next := framing.Reader(resp.Body); ; {
		event, err := next()
		if err == nil {
			_, err = socket.Write(event.Frame[skip:])
		}
		if err != nil {
			_ = socket.Close() // the caller may have gone
			return
		}
	}
}
