package tap

import (
	"fmt"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// maxLedger is how many requests a tap's ledger holds. The next request drops the ledger, since no test may assert on a part of it.
const maxLedger = 100_000

// Entry is a request of an operator or a proxy, without its body. The history forgets
// its oldest records whoever fills it, so the lists that tests assert on are made of these.
type Entry struct {
	// Record has the request. It has no place and no time if the request has no answer yet.
	history.Record
	// Cause is the reconcile that has made a write, or nil.
	Cause *history.Reconcile
}

// enter adds an answered request to the ledger. It needs the lock.
func (t *Tap) enter(x *Exchange, record history.Record) {
	if role := t.Actor().Role; role == history.Test || role == history.System {
		return
	}
	if len(t.ledger) == maxLedger || t.unlisted > 0 {
		t.ledger, t.unlisted = nil, t.unlisted+1
		return
	}
	request := *record.Request
	request.Body, record.Request, x.entered = nil, &request, &request
	entry := Entry{Record: record}
	if cause := t.History().At(request.Reconcile); cause != nil {
		entry.Cause = cause.Reconcile
	}
	t.ledger = append(t.ledger, entry)
}

// Ledger returns the actor's requests in the order of their answers, and then those without one. It fails if there have been too many.
func (t *Tap) Ledger() (entries []Entry, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.unlisted > 0 {
		return nil, fmt.Errorf("%s has made %d requests, and only %d can be listed; start a new one for each test",
			t.Actor().Name, maxLedger+t.unlisted, maxLedger)
	}
	for _, entry := range t.ledger {
		request := *entry.Request // a fault may still hit an open watch
		entry.Request = &request
		entries = append(entries, entry)
	}
	for x := range t.open {
		if request := x.Request; x.recorded == 0 {
			request.Fault = x.fault
			entries = append(entries, Entry{Record: history.Record{Request: &request}})
		}
	}
	return entries, nil
}
