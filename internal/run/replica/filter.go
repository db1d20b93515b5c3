package replica

import (
	"context"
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
		poll.UntilTrue(ctx, func() bool { // it never holds for an event that an earlier replica has created
			_, created := r.events.Get(x.Object)
			return created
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
