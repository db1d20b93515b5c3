package fault

import (
	"io"
	"net/http"
	"time"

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
			x.expired = i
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

// expire drops what is queued, which the relist makes up for.
func (s *stream) expire() (frame []byte, wait time.Duration, err error) {
	if s.toldExpired {
		return nil, 0, io.EOF
	}
	s.toldExpired = true
	frame, err = s.framing.errorEvent(apierrors.NewResourceExpired("injected fault: too old resource version").Status())
	return frame, 0, err
}
