package fault

import (
	"errors"
	"net/http"

	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// DropReply lets the server carry out matching requests, and loses the answers.
type DropReply struct {
	// Match selects the requests whose answers are lost.
	Match Match
	Times int // 0 means until removed
}

func (f DropReply) rule(i *tap.Injection) (tap.Rule, error) {
	return tap.Rule{OnRequest: func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		resp, err := next()
		if err != nil || !x.WasSent() || !f.Match.matches(x) || !i.Claim(x, f.Times) {
			return resp, err
		}
		return nil, errors.Join(errCut, resp.Body.Close())
	}}, errors.Join(f.Match.check(allVerbs...), checkTimes(f.Times))
}
