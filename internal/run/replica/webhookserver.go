package replica

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/harness"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// webhookServer is a replica's webhook.Server. It has no port: the cluster's
// router calls it directly, so there is nothing to race for and nothing to drain.
type webhookServer struct {
	replica *Replica
	logger  logr.Logger
	mux     *http.ServeMux

	// remove is set once the router has this server.
	remove atomic.Pointer[func(context.Context)]

	mu        sync.Mutex
	registrar *webhook.DefaultServer // takes the handlers, and is never started
	started   func()
}

func newWebhookServer(r *Replica) *webhookServer {
	return &webhookServer{replica: r, mux: http.NewServeMux(), started: func() {}}
}

// stock returns a stock server whose handlers this one serves. From the first call on the replica
// waits for this server, which the manager starts only if someone has asked for it.
func (s *webhookServer) stock() *webhook.DefaultServer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.registrar != nil {
		return s.registrar
	}
	address := s.replica.cfg.Cluster.Router().Address
	host, port, _ := net.SplitHostPort(address.Listen)
	number, _ := strconv.Atoi(port) // the address was joined from these
	s.registrar = &webhook.DefaultServer{Options: webhook.Options{
		WebhookMux: s.mux, Host: host, Port: number, CertDir: address.CertDir, CertName: "tls.crt", KeyName: "tls.key",
	}}
	// Its StartedChecker then dials the router, and its WebhookMux works before the first Register.
	*upstream.WebhookStarted.Of(s.registrar), *upstream.WebhookMux.Of(s.registrar) = true, s.mux
	if s.remove.Load() == nil {
		s.started = s.replica.expect("its webhook server", false)
	}
	return s.registrar
}

func (s *webhookServer) NeedLeaderElection() bool { return false }

func (s *webhookServer) WebhookMux() *http.ServeMux { return s.stock().WebhookMux() }

func (s *webhookServer) Register(path string, hook http.Handler) { s.stock().Register(path, hook) }

// registered returns the paths that have been registered so far.
func (s *webhookServer) registered() []string {
	stock := s.stock()
	mu := upstream.WebhookLock.Of(stock)
	mu.Lock()
	defer mu.Unlock()
	return slices.Collect(maps.Keys(*upstream.WebhookHandlers.Of(stock)))
}

func (s *webhookServer) Converts(kind schema.GroupKind) bool { return s.replica.converts(kind) }

func (s *webhookServer) Start(ctx context.Context) error {
	if s.replica.life.Err() != nil {
		return nil
	}
	remove, err := s.replica.cfg.Cluster.Router().Add(ctx, s.replica.cfg.Owner, s, s.registered())
	if err != nil {
		s.replica.failStart(err)
		return err
	}
	s.mu.Lock()
	s.remove.Store(&remove)
	s.started()
	s.mu.Unlock()

	<-ctx.Done()
	drain, cancel := poll.Within(context.WithoutCancel(ctx), StopLimit)
	defer cancel()
	s.withdraw(drain)
	return nil
}

// withdraw takes the server off the router, and waits for its calls in flight.
func (s *webhookServer) withdraw(ctx context.Context) {
	if remove := s.remove.Load(); remove != nil {
		(*remove)(ctx)
	}
}

func (s *webhookServer) StartedChecker() healthz.Checker {
	return func(*http.Request) error {
		if s.remove.Load() == nil {
			return errors.New("the webhook server has not started")
		}
		return nil
	}
}

func (s *webhookServer) Serves(path string) bool {
	_, pattern := s.mux.Handler(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: path}})
	return pattern != ""
}

func (s *webhookServer) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	where := "the webhook at " + req.URL.Path
	ctx := logr.NewContext(context.WithValue(harness.With(req.Context(), s.replica), whereKey{}, where), s.logger)
	catch.Run(where+" of "+s.replica.cfg.Name, func() {
		s.replica.goroutines.Run(func() { s.mux.ServeHTTP(w, req.WithContext(ctx)) })
	}, func(p *catch.Panic) {
		if errors.Is(p, http.ErrAbortHandler) {
			panic(p.Value)
		}
		s.replica.report(p)
		http.Error(w, fmt.Sprint("panic: ", p.Value), http.StatusInternalServerError)
	})
}
