package replica

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/run/ages"
)

// filter stands between the replica's faults and its servers, and moves the times in a request and its answer. An informer's
// objects are moved when they are read from the cache, since they may arrive before the operator first asks for the clock.
func (r *Replica) filter(x *tap.Exchange, next tap.Send) (*http.Response, error) {
	switch {
	case x.Resource == "events.events.k8s.io":
		return r.orderEvents(x, next)
	case !r.usesClock.Load() || x.Informer:
		return next()
	}
	ages.DateConditions(r.cfg.Cluster, x)
	return ages.Filter(r.cfg.Cluster)(x, next)
}

// orderEvents lets the create of an event go before the patch that counts its repeat. The recorder sends
// them from two goroutines. If the patch comes first, it sleeps for ten seconds, and Settle would have to wait.
func (r *Replica) orderEvents(x *tap.Exchange, next tap.Send) (*http.Response, error) {
	switch x.Verb {
	case "create":
		defer r.events.Add(x.Object, nil)
	case "patch":
		ctx, cancel := context.WithTimeout(x.HTTP.Context(), time.Second)
		defer cancel()
		_ = poll.Until(ctx, func(context.Context) error { // the event may be an older one
			if _, created := r.events.Get(x.Object); !created {
				return errors.New("its create has not been answered")
			}
			return nil
		})
	}
	return next()
}

// lead returns how far the clock that the replica reads is ahead of real time.
func (r *Replica) lead() time.Duration {
	if !r.usesClock.Load() {
		return 0
	}
	return r.cfg.Cluster.Clock().Skipped()
}
