package tap

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// longestBackoff is how long an informer whose watch has failed may take to list again.
const longestBackoff = time.Minute

// Lapse is an informer that has no watch, through no wish of its own.
type Lapse struct {
	// Exchange is its last request, and Outcome is nil unless that was refused or got no answer.
	Exchange *Exchange
	Outcome  *history.Request
	at       time.Time
}

// informers recognises the requests of client-go's reflector. Each error that
// one meets doubles its back-off, so faults make those requests wait instead.
//
// A reflector's later lists look like anyone's. So a list counts only if it has
// the form of the first one, or follows a watch on the same objects that has not been resumed.
type informers map[string]Lapse // by subject

func subject(x *Exchange) string {
	query := x.HTTP.URL.Query()
	return fmt.Sprintf("%p %q", x.link, []string{x.HTTP.URL.Host, x.Path, query.Get("labelSelector"), query.Get("fieldSelector"), x.HTTP.UserAgent()})
}

func (in informers) recognise(x *Exchange) bool {
	if x.Verb != "watch" && x.Verb != "list" || strings.HasPrefix(x.HTTP.UserAgent(), "kubectl/") {
		return false
	}
	query := x.HTTP.URL.Query()
	if x.Verb == "watch" {
		// A reflector draws its time-out from five to ten minutes.
		seconds, err := strconv.Atoi(query.Get("timeoutSeconds"))
		return err == nil && (query.Get("allowWatchBookmarks") == "true" || seconds >= 300 && seconds <= 600)
	}
	paged, version := query.Get("limit") == "500", query.Get("resourceVersion")
	return paged && version == "0" || (paged || version != "") && time.Since(in[subject(x)].at) < longestBackoff
}

func (in informers) answered(x *Exchange, outcome *history.Request) {
	switch {
	case !x.Informer:
	case !outcome.Accepted():
		in.interrupt(x, outcome)
	case x.Verb == "watch":
		delete(in, subject(x))
	default:
		in.interrupt(x, nil) // its watch is still to come
	}
}

func (in informers) interrupt(x *Exchange, outcome *history.Request) {
	maps.DeleteFunc(in, func(_ string, l Lapse) bool { return time.Since(l.at) > longestBackoff })
	in[subject(x)] = Lapse{x, outcome, time.Now()}
}

// Lapses returns the informers that have no watch, and are still trying.
func (t *Tap) Lapses() (lapses []Lapse) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range t.informers {
		// Without a time-out, a request's context ends only when its informer stops.
		_, timed := l.Exchange.caller.Deadline()
		stopped := l.Exchange.link.IsCut() || !timed && l.Exchange.caller.Err() != nil
		if !stopped && time.Since(l.at) < longestBackoff {
			lapses = append(lapses, l)
		}
	}
	return lapses
}
