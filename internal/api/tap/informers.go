package tap

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// longestBackoff is how long an informer whose watch has failed may take to list again.
const longestBackoff = time.Minute

// UnreadLists is how many lists in a row, with no watch after them, show that an informer cannot read what it gets.
const UnreadLists = 3

// Lapse is an informer whose watch has ended or been refused, and that has no new one yet.
type Lapse struct {
	// Exchange is its last request, and Outcome is nil unless that was refused or got no answer.
	Exchange *Exchange
	Outcome  *history.Request
	// At is when it was last heard of.
	At time.Time
	// Sure is set if the informer is certain to try again. Otherwise its caller may have closed the watch on purpose.
	Sure bool
	// Lists has its latest lists, if the server has answered them and no lasting watch has followed.
	Lists []*history.Request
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
	return paged && version == "0" || (paged || version != "") && poll.Since(in[subject(x)].At) < longestBackoff
}

// keepsWatching reports whether a request's caller is taken to need a watch for good. Of the
// operators in other processes that is assumed for each watch, since each language's informers look different.
func (x *Exchange) keepsWatching() bool {
	if role := x.tap.Actor().Role; x.link.isDoor && role != history.Proxy {
		return role == history.Operator && (x.Informer || x.Verb == "watch")
	}
	return x.Informer
}

func (in informers) answered(x *Exchange, outcome *history.Request) {
	if !x.keepsWatching() {
		return
	}
	lists, query := in[subject(x)].Lists, x.HTTP.URL.Query()
	switch {
	case !outcome.Accepted():
		in.interrupt(x, Lapse{Exchange: x, Outcome: outcome, Sure: x.Informer, Lists: lists})
	case x.Verb == "list": // its watch is still to come
		if !query.Has("continue") {
			lists = append(slices.Clone(lists[max(0, len(lists)+1-UnreadLists):]), outcome)
		}
		in.interrupt(x, Lapse{Exchange: x, Sure: len(lists) > 1, Lists: lists})
	case query.Get("sendInitialEvents") == "true" && len(lists) > 0: // the informer may fail to read the watch's initial events too
		in.interrupt(x, Lapse{Lists: lists})
	default:
		delete(in, subject(x))
	}
}

// ended notes that a watch is over. failed is set if its last event was an error.
func (in informers) ended(x *Exchange, failed bool) {
	if x.keepsWatching() && !x.lapsed {
		x.lapsed = true
		in.interrupt(x, Lapse{Exchange: x, Sure: failed && x.Informer, Lists: in[subject(x)].Lists})
	}
}

func (in informers) interrupt(x *Exchange, l Lapse) {
	maps.DeleteFunc(in, func(_ string, l Lapse) bool { return poll.Since(l.At) > longestBackoff })
	l.At = time.Now()
	in[subject(x)] = l
}

// Lapses returns the informers that have no watch, and may still be trying.
func (t *Tap) Lapses() (lapses []Lapse) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range t.informers {
		if l.Exchange == nil { // it is reading a streaming list
			continue
		}
		// In this process, the context of a request without a time-out ends only when its informer stops.
		_, timed := l.Exchange.caller.Deadline()
		stopped := l.Exchange.link.IsCut() || !l.Exchange.link.isDoor && !timed && l.Exchange.caller.Err() != nil
		if !stopped && poll.Since(l.At) < longestBackoff {
			lapses = append(lapses, l)
		}
	}
	return lapses
}
