package replica

import (
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// clockIsAhead reports whether the replica goes by a clock that the servers' time is behind.
func (r *Replica) clockIsAhead() bool {
	return r.usesClock.Load() && r.cfg.Cluster.Clock().Skipped() > 0
}

// date moves an object's time of creation onto the replica's clock. Otherwise one that
// is created after a FastForward would look that much older. The server ignores the field in writes.
func (r *Replica) date(object metav1.Object) {
	if !r.clockIsAhead() {
		return
	}
	if lead := r.cfg.Cluster.LeadAtCreation(object); lead > 0 {
		object.SetCreationTimestamp(metav1.NewTime(object.GetCreationTimestamp().Add(lead)))
	}
}

// dateAnswer is date for the objects in an answer. An informer's are dated when they are read from the cache.
func (r *Replica) dateAnswer(x *tap.Exchange, next tap.Send) (*http.Response, error) {
	resp, err := next()
	if err != nil || !r.clockIsAhead() || resp.StatusCode/100 != 2 || x.Informer || x.Verb == "watch" || x.Resource == "" ||
		x.Subresource != "" && x.Subresource != "status" || x.Route.Server.Host != r.cfg.Cluster.Host() {
		return resp, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	dated := x.Respond(resp.StatusCode, resp.Header.Get("Content-Type"), body)
	if object, _ := codec.Object(body); object != nil { // what cannot be read stays as it is
		r.date(object)
		_ = object.EachListItem(func(item runtime.Object) error { // it need not be a list
			r.date(item.(*unstructured.Unstructured))
			return nil
		})
		if body, err = object.MarshalJSON(); err != nil {
			return nil, err
		}
		dated = x.Respond(resp.StatusCode, runtime.ContentTypeJSON, body)
	}
	dated.Header["Warning"] = resp.Header["Warning"]
	return dated, nil
}
