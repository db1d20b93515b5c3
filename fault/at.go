package fault

import (
	"errors"
	"net/http"
	"sync"
	"sync/atomic"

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
	countsReads, matches := f.Match.Verb == "get" || f.Match.Verb == "list", f.Match.matchesWrite
	if countsReads {
		matches = f.Match.matches
	}
	var counted atomic.Int64
	var begin sync.Once
	return tap.Rule{OnRequest: func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		switch {
		case !matches(x), countsReads && counted.Add(1) < int64(f.Nth):
			return next()
		case !countsReads && counted.Load()+1 < int64(f.Nth):
			resp, changed, err := x.Change(next)
			if changed {
				counted.Add(1)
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
