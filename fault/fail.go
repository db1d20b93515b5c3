package fault

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/steadyenv/steadyenv/internal/api/tap"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Fail answers matching requests with an error Status. They do not reach the server.
type Fail struct {
	// Match selects the requests that fail.
	Match Match
	Code  int // from 400 to 599; 500 by default
	Times int // 0 means until removed
	// Message replaces the Status's text.
	Message string
	// RetryAfterSeconds makes client-go repeat a 429 or 5xx on its own.
	RetryAfterSeconds int
}

func (f Fail) rule(i *tap.Injection) (tap.Rule, error) {
	code := cmp.Or(f.Code, http.StatusInternalServerError)
	if code < 400 || code > 599 {
		return tap.Rule{}, fmt.Errorf("%d is not an error's status code", code)
	}
	if f.RetryAfterSeconds < 0 {
		return tap.Rule{}, errors.New("the time to retry after is negative")
	}
	return tap.Rule{OnRequest: func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		if !f.Match.matches(x) || !i.Claim(x, f.Times) {
			return next()
		}
		status := apierrors.NewGenericServerResponse(code, x.HTTP.Method, schema.ParseGroupResource(x.Resource), x.Name, "", f.RetryAfterSeconds, false).Status()
		status.Message = cmp.Or(f.Message, fmt.Sprintf("injected fault: %s %s: %s", x.Verb, x.Path, http.StatusText(code)))
		resp := x.Refuse(status)
		if f.RetryAfterSeconds > 0 {
			resp.Header.Set("Retry-After", strconv.Itoa(f.RetryAfterSeconds))
		}
		return resp, nil
	}}, errors.Join(f.Match.check(allVerbs...), checkTimes(f.Times))
}
