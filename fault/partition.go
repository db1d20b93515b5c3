package fault

import (
	"io"
	"net/http"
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
				x.partitioned, x.blackHole = i, f.BlackHole
			} else if !x.informer {
				x.cancel()
			}
		},
	}, nil
}

// An informer backs off from an eventless watch that lasts under a second.
const shortWatch = 1200 * time.Millisecond

// acrossPartition decides for a watch that a partition has met. It ends with a
// plain EOF, from which clients resume at once.
func (s *stream) acrossPartition() (silent bool, wait time.Duration, err error) {
	x := s.x
	if x.partitioned == nil {
		return false, 0, nil
	}
	if x.partitioned.inEffect() && x.blackHole {
		return true, 0, nil
	}
	young := shortWatch - time.Since(s.quietSince)
	switch {
	case !x.informer || s.quietSince.IsZero() || young <= 0:
		return true, 0, io.EOF
	case x.partitioned.inEffect():
		return true, young, nil
	}
	x.partitioned = nil // healed before it could be cut
	return false, 0, nil
}
