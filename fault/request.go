package fault

import (
	"fmt"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// Request is a request that a [Target] has made or passed on.
type Request struct {
	// Time is when the request began.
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

// Requests returns all of the target's requests, in the order in which they began.
// It panics if there have been more than 100,000, so that no test asserts on a part of them.
func Requests(target Target) (requests []Request) {
	entries, err := tap.Of(target).Ledger()
	if err != nil {
		panic(err)
	}
	for _, entry := range entries {
		r := entry.Request
		requests = append(requests, Request{
			Time: r.Sent, Verb: r.Verb, Resource: r.Spelled(), Namespace: r.Namespace, Name: r.Name, Path: r.Path, Code: r.Code, Fault: r.Fault,
		})
	}
	slices.SortStableFunc(requests, func(a, b Request) int { return a.Time.Compare(b.Time) })
	return requests
}
