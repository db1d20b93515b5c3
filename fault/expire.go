package fault

import (
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ExpireWatch ends the matching open watches, once, with "410 Expired", as a
// server does whose history no longer reaches back far enough. Informers then
// list anew, after a back-off of a second or two. If no such watch is open, the
// next one is ended.
type ExpireWatch struct{ Match Match }

func (f ExpireWatch) behaviour(i *Injection) (behaviour, error) {
	expire := func(x *exchange) {
		if x.Verb == "watch" && f.Match.covers(x) {
			x.interruptions = append(x.interruptions, interruption{i, expiry()})
			i.count(x)
		}
	}
	return behaviour{
		onOpen: expire,
		onRequest: func(x *exchange, next send) (*http.Response, error) {
			i.proxy.mu.Lock()
			if i.hits == 0 && i.inEffect() {
				expire(x)
			}
			i.proxy.mu.Unlock()
			return next()
		},
	}, f.Match.checkWatch()
}

// expiry sends the error and ends the watch. What is queued is dropped, which the relist makes up for.
func expiry() func(*stream) *delivery {
	told := false
	return func(s *stream) *delivery {
		if told {
			return &delivery{end: io.EOF}
		}
		told = true
		frame, err := s.framing.ErrorEvent(apierrors.NewResourceExpired("injected fault: too old resource version").Status())
		return &delivery{frame: frame, end: err}
	}
}
