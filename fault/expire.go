package fault

import (
	"io"
	"net/http"

	"github.com/steadyenv/steadyenv/internal/api/tap"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ExpireWatch ends the matching open watches, once, with "410 Expired", as a
// server does whose history no longer reaches back far enough. Informers then
// list anew, after a back-off of a second or two. If no such watch is open, the
// next one is ended.
type ExpireWatch struct{ Match Match }

func (f ExpireWatch) rule(i *tap.Injection) (tap.Rule, error) {
	expire := func(x *tap.Exchange) {
		if x.Verb == "watch" && f.Match.covers(x) {
			x.Interrupt(i, expiry())
			i.Count(x)
		}
	}
	return tap.Rule{
		OnOpen: expire,
		OnRequest: func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
			i.Locked(func() {
				if !i.WasHit() && i.InEffect() {
					expire(x)
				}
			})
			return next()
		},
	}, f.Match.checkWatch()
}

// expiry sends the error and ends the watch. What is queued is dropped, which the relist makes up for.
func expiry() func(*tap.Stream) *tap.Delivery {
	told := false
	return func(s *tap.Stream) *tap.Delivery {
		if told {
			return &tap.Delivery{End: io.EOF}
		}
		told = true
		event, err := s.Framing.ErrorEvent(apierrors.NewResourceExpired("injected fault: too old resource version").Status())
		return &tap.Delivery{Event: event, End: err}
	}
}
