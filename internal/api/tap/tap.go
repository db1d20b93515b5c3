// Package tap is the only code that intercepts an actor's requests. A tap parses
// each request once, applies the actor's faults to it, and records it in the history.
//
// An actor in this process reaches its tap through a [Link], and another process through a [Door].
package tap

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/caller"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Config describes a tap's actor.
type Config struct {
	Actor   history.Actor
	History *history.Log
	// Failures gets the tap's own, such as held events overflowing their buffer.
	Failures catch.Reporter
	// UnmarkedElections is for programs that may not be built on client-go, which marks its elections' requests.
	UnmarkedElections bool
	// Annotate, if set, may add to what is known of a request, before anybody else sees it.
	Annotate func(*Exchange)
	// Recorded, if set, is called with the record of each request.
	Recorded func(*history.Record)
	// Crash, if set, ends the actor at once and has it started again. It is called from one of the actor's requests.
	Crash func()
}

// Tap sees the requests of one actor, across its restarts. It is safe for concurrent use.
type Tap struct {
	cfg      Config
	activity poll.Counter

	// mu guards the fields below, and all that changes in injections, exchanges and streams.
	mu        sync.Mutex
	open      map[*Exchange]struct{}
	active    []*Injection
	informers informers
	elections sets.Set[types.NamespacedName]
	// oldLocks has the ConfigMaps and Endpoints with which the actor has elected leaders.
	oldLocks sets.Set[history.Object]
	failures map[string]Failure // by what was asked
	ledger   []Entry
	unlisted int // the requests for which the ledger had no room
	written  int
	closed   bool
}

// New returns a tap that has seen nothing.
func New(cfg Config) *Tap {
	return &Tap{
		cfg: cfg, open: map[*Exchange]struct{}{}, informers: informers{}, elections: sets.Set[types.NamespacedName]{}, failures: map[string]Failure{},
		oldLocks: sets.New[history.Object](),
	}
}

// Actor returns the actor of the tap's records.
func (t *Tap) Actor() *history.Actor { return &t.cfg.Actor }

// History returns the log that the tap writes to.
func (t *Tap) History() *history.Log { return t.cfg.History }

// Record adds one of the actor's records to the history.
func (t *Tap) Record(r history.Record) *history.Record {
	r.Actor = t.Actor()
	if r.Actor.Role == history.Test {
		r.Goroutine = caller.Goroutine()
	}
	return t.cfg.History.Add(r)
}

// Mark adds a mark about the actor to the history.
func (t *Tap) Mark(kind history.MarkKind, text string) {
	t.Record(history.Record{Mark: &history.Mark{Kind: kind, Text: text}})
}

// Records returns those of the actor after a place.
func (t *Tap) Records(after history.Seq) []*history.Record {
	records, _ := t.cfg.History.Since(after)
	return slices.DeleteFunc(records, func(r *history.Record) bool { return r.Actor != t.Actor() })
}

// Activity counts requests and watch events. Others add the actor's work that they see.
func (t *Tap) Activity() *poll.Counter { return &t.activity }

// Written returns the number of the actor's last write.
func (t *Tap) Written() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.written
}

// Elections returns the leases with which the actor has elected leaders.
func (t *Tap) Elections() []types.NamespacedName {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.elections.UnsortedList()
}

// Unanswered returns the requests that are waiting for their answer.
func (t *Tap) Unanswered() []*Exchange {
	return t.exchanges(func(x *Exchange) bool { return x.recorded == 0 })
}

// Watches returns the open watches.
func (t *Tap) Watches() []*Exchange {
	return t.exchanges(func(x *Exchange) bool { return x.stream != nil && x.HTTP.Context().Err() == nil })
}

// HasInformer reports whether an informer in this process is listing or watching through the tap.
func (t *Tap) HasInformer() bool {
	return len(t.exchanges(func(x *Exchange) bool { return x.Informer && !x.link.isDoor && x.HTTP.Context().Err() == nil })) > 0
}

func (t *Tap) exchanges(wanted func(*Exchange) bool) []*Exchange {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(t.open)), func(x *Exchange) bool { return !wanted(x) })
}

// Close ends all faults, and refuses new ones.
func (t *Tap) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for len(t.active) > 0 {
		t.active[0].end()
	}
}

// carry takes an exchange through the faults to the server, and records it.
func (t *Tap) carry(x *Exchange, last Send) (*http.Response, error) {
	if t.cfg.Annotate != nil {
		t.cfg.Annotate(x)
	}
	t.mu.Lock()
	x.Informer, x.Election = t.informers.recognise(x), t.isElection(x)
	t.open[x] = struct{}{}
	var faults []Rule
	for _, i := range t.active {
		faults = append(faults, i.rule)
	}
	t.mu.Unlock()
	t.count(x)

	resp, err := chain(x, faults, last)()
	record := t.answered(x, resp, err)
	t.count(x)
	if t.cfg.Recorded != nil {
		t.cfg.Recorded(record)
	}
	return resp, err
}

// count adds a request to the activity, unless it belongs to a leader's election, which never ends.
func (t *Tap) count(x *Exchange) {
	if !x.Election {
		t.activity.Add()
	}
}

// answered records the exchange, and counts it as open for as long as its response is being read.
func (t *Tap) answered(x *Exchange, resp *http.Response, err error) *history.Record {
	outcome := x.outcome(resp, err)
	t.mu.Lock()
	defer t.mu.Unlock()
	outcome.Fault = x.fault
	if x.Stores && !x.Election {
		t.written++
		outcome.Number = t.written
	}
	record := t.Record(history.Record{Cluster: x.Route.Cluster(), Request: outcome})
	x.recorded = record.Seq
	t.enter(x, *record)
	t.noteFailure(x, outcome, resp)
	t.informers.answered(x, outcome)

	done := func() {
		x.cancel()
		t.mu.Lock()
		defer t.mu.Unlock()
		if x.stream != nil && x.Informer { // an informer hangs up at an event that it cannot decode
			t.informers.ended(x, false)
		}
		delete(t.open, x)
	}
	switch {
	case err != nil:
		x.cancel()
		delete(t.open, x)
	case resp.StatusCode == http.StatusSwitchingProtocols:
		connection := resp.Body                      // a reverse proxy takes it out of the response
		context.AfterFunc(x.HTTP.Context(), func() { // the body must stay writable
			_ = connection.Close()
			done()
		})
	case x.followed && resp.StatusCode == http.StatusOK:
		x.stream = newStream(x, resp)
		context.AfterFunc(x.HTTP.Context(), func() {
			done()
			t.activity.Add()
		})
		resp.Body = body{x.stream, resp.Body, done}
	default:
		resp.Body = body{resp.Body, resp.Body, done}
	}
	return record
}

// Holder is embedded in a public type to give this module's other packages the
// type's tap without adding to its API.
type Holder struct{ tap *Tap }

// NewHolder returns a Holder of t.
func NewHolder(t *Tap) Holder { return Holder{t} }

func (h Holder) heldTap() *Tap { return h.tap }

// Source is a type that embeds a [Holder].
type Source interface{ heldTap() *Tap }

// Of returns the tap of s.
func Of(s Source) *Tap { return s.heldTap() }
