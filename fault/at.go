package fault

import (
	"errors"
	"net/http"
	"sync"

	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// At is a trigger: it puts a fault into effect when the Nth matching write
// arrives. That write is the first request that the fault meets.
//
// Of the earlier writes, only those that have changed something are counted,
// since the number of refused and idle ones differs from run to run.
// With the verb "get" or "list", it counts all such reads instead.
type At struct {
	// Match selects the requests that are counted.
	Match Match
	// Nth counts from 1, which is also the default.
	Nth int
	// Fault is what begins then.
	Fault Fault
}

func (f At) rule(i *tap.Injection) (tap.Rule, error) {
	if f.Fault == nil || f.Nth < 0 {
		return tap.Rule{}, errors.New("it needs a Fault, and no negative Nth")
	}
	then, err := f.Fault.rule(i)
	toPass, countsReads := f.Nth-1, f.Match.Verb == "get" || f.Match.Verb == "list"
	var begin sync.Once
	return tap.Rule{OnRequest: func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		if !f.Match.matchesWrite(x) && (!countsReads || !f.Match.matches(x)) {
			return next()
		}
		early := false
		i.Locked(func() {
			if early = toPass > 0; early && countsReads {
				toPass--
			}
		})
		if early && countsReads {
			return next()
		}
		if early {
			resp, changed, err := x.Change(next)
			if changed {
				i.Locked(func() { toPass-- })
			}
			return resp, err
		}
		begin.Do(func() { i.Become(then) })
		if then.OnRequest == nil {
			return next()
		}
		return then.OnRequest(x, next)
	}}, errors.Join(err, f.Match.check(append([]string{"get", "list"}, request.WriteVerbs...)...))
}
