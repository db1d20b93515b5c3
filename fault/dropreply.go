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
	// OnlyChanges loses only the answers to writes that change something. Reads, and writes that are refused or change nothing, are answered.
	OnlyChanges bool
}

func (f DropReply) rule(i *tap.Injection) (tap.Rule, error) {
	return tap.Rule{OnRequest: func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		if !f.Match.matches(x) || f.OnlyChanges && !x.Stores {
			return next()
		}
		resp, affected, err := f.send(x, next)
		if err != nil || !affected || !i.Claim(x, f.Times) {
			return resp, err
		}
		return nil, errors.Join(errCut, resp.Body.Close())
	}}, errors.Join(f.Match.check(allVerbs...), checkTimes(f.Times))
}

func (f DropReply) send(x *tap.Exchange, next tap.Send) (resp *http.Response, affected bool, err error) {
	if f.OnlyChanges {
		return x.Change(next)
	}
	resp, err = next()
	return resp, x.WasSent(), err
}
