package replica

import (
	"net/http"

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

// dateAnswer leaves an informer's objects to date, since they may arrive before the operator first asks for the clock.
func (r *Replica) dateAnswer(x *tap.Exchange, next tap.Send) (*http.Response, error) {
	if !r.usesClock.Load() || x.Informer {
		return next()
	}
	return ages.Filter(r.cfg.Cluster)(x, next)
}
