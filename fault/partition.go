package fault

import (
	"io"
	"net/http"
	"slices"
	"time"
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

func (f Partition) behaviour(i *Injection) (behaviour, error) {
	return behaviour{
		outermost: true,
		obstructs: func(string) bool { return true },
		onRequest: func(x *exchange, next send) (*http.Response, error) {
			if !i.claim(x, 0) {
				return next()
			}
			if !x.informer && !f.BlackHole {
				return nil, errCut
			}
			if i.park(x, nil) != nil || !x.informer {
				return nil, errCut
			}
			return next()
		},
		onOpen: func(x *exchange) {
			i.count(x)
			if x.Verb == "watch" && x.http.Header.Get("Upgrade") == "" {
				// Nothing gets past a partition, so it comes before other interruptions.
				x.interruptions = slices.Insert(x.interruptions, 0, interruption{i, func(s *stream) *delivery { return f.cut(i, s) }})
			} else if !x.informer {
				x.cancel()
			}
		},
	}, nil
}

// An informer backs off from an eventless watch that lasts under a second.
const shortWatch = 1200 * time.Millisecond

// cut ends a watch with a plain EOF, from which clients resume at once.
func (f Partition) cut(i *Injection, s *stream) *delivery {
	young := shortWatch - time.Since(s.quietSince)
	switch {
	case i.inEffect() && f.BlackHole:
		return &delivery{}
	case !s.x.informer || s.quietSince.IsZero() || young <= 0:
		return &delivery{end: io.EOF}
	case i.inEffect():
		return &delivery{wait: young}
	}
	return nil // healed before it could be cut
}
