package fault

import (
	"io"
	"net/http"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// Partition cuts the link. Requests fail without an answer, and open watches end.
//
// The lists and watches of client-go's informers wait instead of failing, so
// that they go on the moment the partition is removed, and not after a back-off
// of up to a minute.
type Partition struct {
	// BlackHole makes requests hang and watches fall silent, until the caller
	// gives up or the partition is removed. The requests are lost all the same.
	BlackHole bool
}

func (f Partition) rule(i *tap.Injection) (tap.Rule, error) {
	return tap.Rule{
		Total: true,
		OnRequest: func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
			if !i.Claim(x, 0) {
				return next()
			}
			if !x.Informer && !f.BlackHole {
				return nil, errCut
			}
			if i.Park(x, nil) != nil || !x.Informer {
				return nil, errCut
			}
			return next()
		},
		OnOpen: func(x *tap.Exchange) {
			i.Count(x)
			if x.Verb == "watch" && !x.Upgrade {
				x.Interrupt(i, func(s *tap.Stream) *tap.Delivery { return f.cut(i, x, s) })
			} else if !x.Informer {
				x.Cancel()
			}
		},
	}, nil
}

// shortWatch is how long a watch without events must last before it is cut. An informer backs off if one ends within a second.
const shortWatch = 1200 * time.Millisecond

// cut ends a watch with a plain EOF, from which clients resume at once.
func (f Partition) cut(i *tap.Injection, x *tap.Exchange, s *tap.Stream) *tap.Delivery {
	young := shortWatch - time.Since(s.QuietSince)
	switch {
	case i.InEffect() && f.BlackHole:
		return &tap.Delivery{}
	case !x.Informer || s.QuietSince.IsZero() || young <= 0:
		return &tap.Delivery{End: io.EOF}
	case i.InEffect():
		return &tap.Delivery{Wait: young}
	}
	return nil // healed before it could be cut
}
