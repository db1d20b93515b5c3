package fault

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"

	"github.com/steadyenv/steadyenv/internal/api/request"
)

// Request is one that a [Target] has made or passed on.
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

// Requests returns those of the target that the history still has, in the order in which they began.
func Requests(target Target) (requests []Request) {
	t := tap.Of(target)
	unanswered, places := t.Unanswered(), map[history.Seq]int{}
	recorded := sets.New[time.Time]()
	for _, r := range t.Records(0) {
		switch {
		case r.Request != nil && !r.Request.Cached:
			places[r.Seq] = len(requests)
			requests = append(requests, requestOf(r.Request, r.Request.Fault))
			recorded.Insert(r.Request.Sent)
		case r.Mark != nil && r.Mark.Kind == history.FaultHit:
			if i, known := places[r.Mark.Request]; known {
				requests[i].Fault = r.Mark.Text
			}
		}
	}
	for _, x := range unanswered {
		if !recorded.Has(x.Sent) { // it may have been answered meanwhile
			requests = append(requests, requestOf(&x.Request, x.Fault()))
		}
	}
	slices.SortStableFunc(requests, func(a, b Request) int { return a.Time.Compare(b.Time) })
	return requests
}

func requestOf(r *history.Request, fault string) Request {
	return Request{Time: r.Sent, Verb: r.Verb, Resource: r.Spelled(), Namespace: r.Namespace, Name: r.Name, Path: r.Path, Code: r.Code, Fault: fault}
}
