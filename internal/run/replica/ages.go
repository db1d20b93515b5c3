package replica

import (
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/run/ages"
)

// date moves the times of an object from the cache onto the cluster's clock, if the replica goes by that.
func (r *Replica) date(object metav1.Object) {
	if r.usesClock.Load() {
		ages.Date(r.cfg.Cluster, object)
	}
}

// lead returns how far the clock that the replica reads is ahead of real time.
func (r *Replica) lead() time.Duration {
	if !r.usesClock.Load() {
		return 0
	}
	return r.cfg.Cluster.Clock().Skipped()
}

// dateExchange moves the times in a request and its answer. An informer's objects are moved when they
// are read from the cache, since they may arrive before the operator first asks for the clock.
func (r *Replica) dateExchange(x *tap.Exchange, next tap.Send) (*http.Response, error) {
	if !r.usesClock.Load() || x.Informer {
		return next()
	}
	ages.DateConditions(r.cfg.Cluster, x)
	return ages.Filter(r.cfg.Cluster)(x, next)
}
