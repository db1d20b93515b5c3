package tap

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Failure is a request of an operator's that has failed, and has not succeeded since.
type Failure struct {
	// Request is the last attempt, and At is when that was answered.
	Request *history.Request
	At      time.Time
	// RetryAfter is how long the answer has told the caller to wait.
	RetryAfter time.Duration
	// Attempts counts those that have followed each other as in a back-off, from Since. Pause is the time between the last two.
	Attempts int
	Since    time.Time
	Pause    time.Duration

	link *Link
}

// noteFailure keeps track of the requests that a caller is likely to repeat. It needs the lock.
func (t *Tap) noteFailure(x *Exchange, outcome *history.Request, resp *http.Response) {
	if t.Actor().Role != history.Operator || x.Election {
		return
	}
	key := x.String()
	earlier := t.failures[key]
	delete(t.failures, key)
	if outcome.Accepted() || x.Upgrade || outcome.Code == http.StatusNotFound || outcome.Reason == "AlreadyExists" {
		return
	}
	f := Failure{Request: outcome, At: time.Now(), Attempts: 1, Since: x.Sent, link: x.link}
	if pause := x.Sent.Sub(earlier.At); earlier.link == x.link && pause < 4*earlier.Pause+time.Second {
		f.Attempts, f.Since, f.Pause = earlier.Attempts+1, earlier.Since, max(pause, earlier.Pause)
	}
	if resp != nil && (outcome.Code == http.StatusTooManyRequests || outcome.Code >= http.StatusInternalServerError) {
		seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")) // most answers have none
		f.RetryAfter = time.Duration(seconds) * time.Second
	}
	t.failures[key] = f
}

// Failures returns the requests that the operator may be about to repeat.
func (t *Tap) Failures() []Failure {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.failures, func(_ string, f Failure) bool {
		return f.link.IsCut() || poll.Since(f.At) > longestBackoff+f.RetryAfter+4*f.Pause
	})
	return slices.Collect(maps.Values(t.failures))
}
