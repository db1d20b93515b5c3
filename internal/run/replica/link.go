package replica

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/relay"
	"github.com/steadyenv/steadyenv/internal/api/request"
)

// How long a write goes on when its replica is stopped. A proxy of ours may be
// holding it on purpose, and sees through the writes that it has passed on.
const (
	directGrace  = 5 * time.Second
	proxiedGrace = 250 * time.Millisecond
)

var errKilled = errors.New("the operator has been killed")

// link is a replica's way to its servers.
type link struct {
	cut    atomic.Bool
	writes request.Finisher
	hosts  sync.Map // the set of those written to
}

// Connect returns a copy of cfg whose requests count as the replica's own.
func (r *Replica) Connect(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(r.cfg.Traffic.Wrap)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return kube.Around(next, func(req *http.Request) (*http.Response, error) { return r.send(next, req) })
	})
	return cfg
}

func (r *Replica) send(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	checked := kube.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if r.Killed() {
			return nil, errKilled
		}
		return next.RoundTrip(req)
	})
	if req.Method == http.MethodGet || req.Header.Get("Upgrade") != "" {
		return checked(req)
	}
	// Recorders send their events some time after they were recorded.
	if r.HasExited() && request.Parse(req.Method, req.URL).Resource.Resource == "events" {
		return relay.Respond(req, http.StatusGone, "text/plain", []byte("the operator has stopped")), nil
	}
	host := req.URL.Host
	r.link.hosts.LoadOrStore(host, nil)
	return r.link.writes.RoundTrip(checked, req, func() time.Duration {
		switch {
		case r.life.Err() == nil:
			return 0 // the caller itself has given up
		case relay.RouteTo(host).Server != host:
			return proxiedGrace
		}
		return directGrace
	})
}

// drain returns when none of the replica's writes is still on its way.
func (l *link) drain(ctx context.Context) error {
	err := l.writes.Wait(ctx)
	for host := range l.hosts.Range {
		err = errors.Join(err, relay.RouteTo(host.(string)).AwaitWrites(ctx))
	}
	return err
}
