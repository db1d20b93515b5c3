package fault

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"
)

// longestBackoff is how long an informer whose watch has failed may take to list again.
const longestBackoff = time.Minute

// informers recognises the requests of client-go's reflector. Each error that
// one meets doubles its back-off, so faults make those requests wait instead.
//
// A reflector's later lists look like anyone's. So a list counts only if it has
// the form of the first one, or follows a watch on the same objects that has not been resumed.
type informers struct {
	interrupted map[string]time.Time // by subject
}

func subject(x *exchange) string {
	query := x.http.URL.Query()
	return fmt.Sprintf("%q", []string{x.Path, query.Get("labelSelector"), query.Get("fieldSelector"), x.http.UserAgent()})
}

func (in *informers) recognise(x *exchange) bool {
	query := x.http.URL.Query()
	switch {
	case strings.HasPrefix(x.http.UserAgent(), "kubectl/"):
		return false
	case x.Verb == "watch":
		// A reflector draws its time-out from five to ten minutes.
		seconds, err := strconv.Atoi(query.Get("timeoutSeconds"))
		if err != nil || query.Get("allowWatchBookmarks") != "true" && (seconds < 300 || seconds > 600) {
			return false
		}
		in.interrupt(x) // until the server has accepted it
		return true
	case x.Verb != "list":
		return false
	}
	paged, version := query.Get("limit") == "500", query.Get("resourceVersion")
	return paged && version == "0" || (paged || version != "") && time.Since(in.interrupted[subject(x)]) < longestBackoff
}

// interrupt notes that an informer has no watch, through no wish of its own.
func (in *informers) interrupt(x *exchange) {
	if in.interrupted == nil {
		in.interrupted = map[string]time.Time{}
	}
	maps.DeleteFunc(in.interrupted, func(_ string, at time.Time) bool { return time.Since(at) > longestBackoff })
	in.interrupted[subject(x)] = time.Now()
}

func (in *informers) watching(x *exchange) {
	if x.informer {
		delete(in.interrupted, subject(x))
	}
}
