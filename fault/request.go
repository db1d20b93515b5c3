package fault

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/request"
)

// Request is an entry in a proxy's log.
type Request struct {
	// Time is when the request reached the proxy.
	Time time.Time
	// Verb is the API's: get, list, watch, create, update, patch, delete or deletecollection.
	Verb string
	// Resource is spelled as in [Match]. It is empty for paths such as /version.
	Resource string
	// Namespace and Name are the object's, where the request names one, and Path is the URL's.
	Namespace, Name string
	Path            string
	Code            int    // the response's status; 0 if there was none, or none yet
	Fault           string // the last fault that affected it, if any
}

// IsWrite reports whether the request's verb changes objects.
func (r Request) IsWrite() bool { return slices.Contains(request.WriteVerbs, r.Verb) }

func (r Request) String() string {
	text := fmt.Sprintf("%s %s %s -> %d", r.Time.Format("15:04:05.000"), r.Verb, r.Path, r.Code)
	if r.Fault != "" {
		text += " (" + r.Fault + ")"
	}
	return text
}

func describe(req *http.Request) *Request {
	r := parseRequest(req.Method, req.URL)
	if r.Verb == "create" && r.Name == "" && r.Resource != "" {
		r.Name = request.PeekMeta(&req.Body).Name
	}
	return r
}

func parseRequest(method string, u *url.URL) *Request {
	info := request.Parse(method, u)
	return &Request{Time: time.Now(), Path: u.Path, Verb: info.Verb, Resource: info.Spelled(), Namespace: info.Namespace, Name: info.Name}
}
