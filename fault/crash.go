package fault

import (
	"errors"
	"net/http"

	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// Crash kills the operator, once, as soon as the server has stored a matching write
// that changes something. The operator never sees the answer. It is then started
// again, as a kubelet would do, and Settle waits for that.
//
// It must be injected into an operator, and not into a proxy.
type Crash struct {
	// Match selects the writes after which the operator may crash.
	Match Match
}

func (f Crash) rule(i *tap.Injection) (tap.Rule, error) {
	crash := i.Crasher()
	if crash == nil {
		return tap.Rule{}, errors.New("a proxy cannot crash its callers; inject it into the operator")
	}
	return tap.Rule{OnRequest: func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		if i.WasHit() || !f.Match.matchesWrite(x) {
			return next()
		}
		resp, changed, err := x.Change(next)
		if err != nil || !changed || !i.Claim(x, 1) {
			return resp, err
		}
		crash()
		return nil, errors.Join(tap.ErrCutOff, resp.Body.Close())
	}}, f.Match.check(request.WriteVerbs...)
}
