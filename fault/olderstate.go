package fault

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// OlderState makes an operator start from outdated caches, as one does that reaches an API server which lags.
//
// It remembers the cluster's state just before the first matching write that changes something.
// If the operator is restarted after that, its informers list that state, and get no
// events until the fault is removed. It needs a cluster of ours that has not been reset meanwhile.
type OlderState struct {
	// Match selects the write.
	Match Match
}

type olderState struct {
	OlderState
	injection *tap.Injection
	// These are set by the write, and guarded by the tap's lock.
	revision history.Revision
	writer   *tap.Link
}

func (f OlderState) rule(i *tap.Injection) (tap.Rule, error) {
	if i.Crasher() == nil {
		return tap.Rule{}, errors.New("a proxy cannot tell when its callers restart; inject it into the operator")
	}
	s := &olderState{OlderState: f, injection: i}
	return tap.Rule{OnRequest: s.onRequest, OnEvent: func(x *tap.Exchange, e *tap.Event) {
		if s.affects(x) {
			e.Hold(i)
		}
	}}, f.Match.check(request.WriteVerbs...)
}

// affects reports whether a request is from an informer of the restarted operator. It needs the lock.
func (s *olderState) affects(x *tap.Exchange) bool {
	return s.writer != nil && x.Link() != s.writer && x.Informer && s.injection.InEffect()
}

func (s *olderState) onRequest(x *tap.Exchange, next tap.Send) (*http.Response, error) {
	if storage := x.Route.Server.Storage; storage != nil && s.Match.matchesWrite(x) {
		return s.remember(x, next, storage)
	}
	streams := false
	s.injection.Locked(func() {
		if !s.affects(x) {
			return
		}
		url, query := *x.HTTP.URL, x.HTTP.URL.Query()
		streams = query.Has("sendInitialEvents")
		if x.Verb == "list" && query.Get("resourceVersion") == "0" {
			query.Set("resourceVersion", s.revision.String())
			query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
			query.Del("limit")
			url.RawQuery = query.Encode()
			x.HTTP.URL = &url
			s.injection.Count(x)
		}
	})
	if streams { // an informer whose streaming list is refused makes a plain list
		return x.Refuse(apierrors.NewBadRequest("injected fault: this server has no streaming lists").Status()), nil
	}
	return next()
}

func (s *olderState) remember(x *tap.Exchange, next tap.Send, storage tap.Storage) (*http.Response, error) {
	before, err := storage.Head(x.HTTP.Context())
	if err != nil {
		return nil, err
	}
	resp, changed, err := x.Change(next)
	s.injection.Locked(func() {
		if changed && s.writer == nil {
			s.revision, s.writer = before, x.Link()
		}
	})
	return resp, err
}
