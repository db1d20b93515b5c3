package fault

import (
	"errors"
	"net/http"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// Latency delays matching requests on their way to the server. Removing it
// lets those that are waiting go on.
type Latency struct {
	// Match selects the requests that wait.
	Match Match
	// Delay is how long each of them waits.
	Delay time.Duration
}

func (f Latency) rule(i *tap.Injection) (tap.Rule, error) {
	if f.Delay <= 0 {
		return tap.Rule{}, errors.New("the delay must be positive")
	}
	return tap.Rule{OnRequest: func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		if f.Match.matches(x) && i.Claim(x, 0) {
			if err := i.Park(x, time.After(f.Delay)); err != nil {
				return nil, err
			}
		}
		return next()
	}}, f.Match.check(allVerbs...)
}
