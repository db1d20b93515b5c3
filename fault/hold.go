package fault

import (
	"net/http"

	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// HoldEvents keeps back the watch events of matching objects until it is
// removed, while other watches flow. Order is kept, so later events of the same
// watch wait too. So do an informer's lists, which would reveal what is held;
// gets and other lists are answered.
//
// A watch holds at most 10,000 events or 64 MiB. Past that it is cut, and
// the Err of its proxy or operator reports the overflow.
type HoldEvents struct{ Match Match }

func (f HoldEvents) rule(i *tap.Injection) (tap.Rule, error) {
	hold := func(x *tap.Exchange, e *tap.Event) {
		if f.selects(x, e) {
			e.Hold(i)
			i.Count(x)
		}
	}
	return tap.Rule{
		OnEvent: hold,
		OnOpen: func(x *tap.Exchange) {
			for _, e := range x.Queued() {
				hold(x, e)
			}
		},
		OnRequest: func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
			if x.Informer && x.Verb == "list" && f.Match.covers(x) && i.Claim(x, 0) {
				if err := i.Park(x, nil); err != nil {
					return nil, err
				}
			}
			return next()
		},
	}, f.Match.checkWatch()
}

func (f HoldEvents) selects(x *tap.Exchange, e *tap.Event) bool {
	if !f.Match.covers(x) {
		return false
	}
	if f.Match.Namespace == "" && f.Match.Name == "" {
		return true
	}
	object, err := e.Object()
	// An event that cannot be read might be the one.
	return err != nil || fits(f.Match.Namespace, object.Namespace) && fits(f.Match.Name, object.Name)
}
