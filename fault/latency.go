package fault

import (
	"errors"
	"net/http"
	"time"
)

// Latency delays matching requests on their way to the server. Removing it
// lets those that are waiting go on.
type Latency struct {
	// Match selects the requests that wait.
	Match Match
	// Delay is how long each of them waits.
	Delay time.Duration
}

func (f Latency) behaviour(i *Injection) (behaviour, error) {
	if f.Delay <= 0 {
		return behaviour{}, errors.New("the delay must be positive")
	}
	return behaviour{onRequest: func(x *exchange, next send) (*http.Response, error) {
		if f.Match.matches(x) && i.claim(x, 0) {
			if err := i.park(x, time.After(f.Delay)); err != nil {
				return nil, err
			}
		}
		return next()
	}}, f.Match.check(allVerbs...)
}
