package fault

import (
	"errors"
	"net/http"
)

// DropReply lets the server carry out matching requests, and loses the answers.
type DropReply struct {
	// Match selects the requests whose answers are lost.
	Match Match
	Times int // 0 means until removed
}

func (f DropReply) behaviour(i *Injection) (behaviour, error) {
	return behaviour{onRequest: func(x *exchange, next send) (*http.Response, error) {
		resp, err := next()
		if err != nil || !x.sent || !f.Match.matches(x) || !i.claim(x, f.Times) {
			return resp, err
		}
		return nil, errors.Join(errCut, resp.Body.Close())
	}}, errors.Join(f.Match.check(allVerbs...), checkTimes(f.Times))
}
