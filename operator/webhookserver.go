package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/webhooks"
)

// webhookServer is a replica's webhook.Server. It has no port: the cluster's
// router calls it directly, so there is nothing to race for and nothing to drain.
type webhookServer struct {
	replica *replica
	logger  logr.Logger
	mux     *http.ServeMux

	mu        sync.Mutex
	registrar webhook.Server // adds controller-runtime's metrics to each handler
	paths     []string
	started   func()
	remove    func(context.Context) // set while the router has this server
}

func newWebhookServer(r *replica) *webhookServer {
	return &webhookServer{replica: r, mux: http.NewServeMux(), started: func() {}}
}

// use makes the replica wait for this server. The manager starts it only if
// someone has asked for it. The caller holds the lock.
func (s *webhookServer) use() {
	if s.registrar != nil {
		return
	}
	s.registrar = webhook.NewServer(webhook.Options{WebhookMux: s.mux})
	if s.remove == nil {
		s.started = s.replica.expect("its webhook server", false)
	}
}

func (s *webhookServer) NeedLeaderElection() bool { return false }

func (s *webhookServer) WebhookMux() *http.ServeMux {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.use()
	return s.mux
}

func (s *webhookServer) Register(path string, hook http.Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.use()
	s.registrar.Register(path, hook)
	s.paths = append(s.paths, path)
}

func (s *webhookServer) Start(ctx context.Context) error {
	if s.replica.life.Err() != nil {
		return nil
	}
	s.mu.Lock()
	claims := slices.Clone(s.paths)
	s.mu.Unlock()
	b := s.replica.operator.base
	remove, err := b.site.Router.Add(ctx, b, s, claims)
	if err != nil {
		s.replica.failStart(err)
		return err
	}
	s.mu.Lock()
	s.remove = remove
	s.started()
	s.mu.Unlock()

	<-ctx.Done()
	drain, cancel := poll.Within(context.WithoutCancel(ctx), stopLimit)
	defer cancel()
	s.withdraw(drain)
	return nil
}

// withdraw takes the server off the router, and waits for its calls in flight.
func (s *webhookServer) withdraw(ctx context.Context) {
	s.mu.Lock()
	remove := s.remove
	s.mu.Unlock()
	if remove != nil {
		remove(ctx)
	}
}

func (s *webhookServer) StartedChecker() healthz.Checker {
	return func(*http.Request) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.remove == nil {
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
	ctx := logr.NewContext(context.WithValue(withReplica(req.Context(), s.replica), whereKey{}, where), s.logger)
	failure.Catch(where+" of "+s.replica.name, func() { s.mux.ServeHTTP(w, req.WithContext(ctx)) }, func(p *failure.Panic) {
		if errors.Is(p, http.ErrAbortHandler) {
			panic(p.Value)
		}
		s.replica.report(p)
		http.Error(w, fmt.Sprint("panic: ", p.Value), http.StatusInternalServerError)
	})
}

// checkReplicasAlike refuses a webhook that only some replicas serve. Behind a
// real Service, the others' share of its calls would fail.
func (o *Operator) checkReplicasAlike(hooks []webhooks.Hook) error {
	running := slices.DeleteFunc(slices.Clone(o.replicas), func(r *replica) bool { return r == nil })
	for _, hook := range hooks {
		with := slices.IndexFunc(running, func(r *replica) bool { return r.server.Serves(hook.Path) })
		without := slices.IndexFunc(running, func(r *replica) bool { return !r.server.Serves(hook.Path) })
		if with >= 0 && without >= 0 {
			return fmt.Errorf("%s at %s is served by replica %d, but not by replica %d", hook.What, hook.Path, running[with].index, running[without].index)
		}
	}
	return nil
}
