package fault

import (
	"net/http"

	"github.com/steadyenv/steadyenv/internal/api/frames"
)

// HoldEvents keeps back the watch events of matching objects until it is
// removed, while other watches flow. Order is kept, so later events of the same
// watch wait too. So do an informer's lists, which would reveal what is held;
// gets and other lists are answered.
//
// A watch holds at most 10,000 events or 64 MiB. Past that it is cut, and
// [Proxy.Err] reports the overflow.
type HoldEvents struct{ Match Match }

func (f HoldEvents) behaviour(i *Injection) (behaviour, error) {
	hold := func(x *exchange, e *event) {
		if f.selects(x, e) {
			e.holds = append(e.holds, i)
			i.count(x)
		}
	}
	return behaviour{
		onEvent: hold,
		obstructs: func(resource string) bool {
			for x := range i.proxy.open {
				if (resource == "" || x.Resource == resource) && (x.stream == nil && x.Fault == i.name || x.stream != nil && x.stream.holds(i)) {
					return true
				}
			}
			return false
		},
		onOpen: func(x *exchange) {
			if x.stream == nil {
				return
			}
			for _, e := range x.stream.queue {
				if frames.IsChange(e.frame) {
					hold(x, e)
				}
			}
		},
		onRequest: func(x *exchange, next send) (*http.Response, error) {
			if x.informer && x.Verb == "list" && f.Match.covers(x) && i.claim(x, 0) {
				if err := i.park(x, nil); err != nil {
					return nil, err
				}
			}
			return next()
		},
	}, f.Match.checkWatch()
}

func (f HoldEvents) selects(x *exchange, e *event) bool {
	if !f.Match.covers(x) {
		return false
	}
	if f.Match.Namespace == "" && f.Match.Name == "" {
		return true
	}
	object, err := x.stream.framing.Object(e.frame)
	// An event that cannot be read might be the one.
	return err != nil || fits(f.Match.Namespace, object.Namespace) && fits(f.Match.Name, object.Name)
}
