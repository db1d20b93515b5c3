// Package failure turns panics into errors, and keeps background failures
// until exactly one test has been told of them.
package failure

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// maxEntries bounds the unreported failures of one log.
const maxEntries = 50

// Time orders failures and tests. It is a counter, not a clock.
type Time uint64

// ledger has the failures of every log, because a Ginkgo guard asks for all
// of them. Its mutex also guards the logs' fields.
var ledger struct {
	sync.Mutex
	now     Time
	entries []*entry
}

type entry struct {
	log      *Log
	err      error
	key      string
	count    int
	at       Time
	reported Time // zero until a test has been told
	seen     bool // returned by Err
}

func tick() Time {
	ledger.now++
	return ledger.now
}

// Now returns a time after every failure so far.
func Now() Time {
	ledger.Lock()
	defer ledger.Unlock()
	return tick()
}

// Log holds the background failures of one cluster, operator, proxy or task.
type Log struct {
	parent   *Log
	owned    bool
	owner    string
	expected []*Expectation
}

// NewLog returns a log. An operator's has its cluster's as the parent.
func NewLog(parent *Log) *Log { return &Log{parent: parent} }

// Own records that the named test will call [Log.Take] when it ends.
func (l *Log) Own(test string) {
	ledger.Lock()
	defer ledger.Unlock()
	l.owned, l.owner = true, test
}

// Add records a failure. Repeats of one that is not yet reported are counted.
func (l *Log) Add(err error) {
	key := err.Error()
	var p *Panic
	if errors.As(err, &p) {
		key = fmt.Sprint(p.Location, p.Value)
	}
	ledger.Lock()
	defer ledger.Unlock()
	if p != nil && l.absorb(fmt.Sprint(p.Value)) {
		return
	}
	open := 0
	for _, e := range ledger.entries {
		if e.log != l || e.reported != 0 {
			continue
		}
		if open++; e.key == key || open == maxEntries {
			e.count++
			return
		}
	}
	e := &entry{log: l, err: err, key: key, count: 1, at: tick()}
	if p != nil && p.Recorded() {
		e.reported, e.seen = 1, true
	}
	ledger.entries = append(ledger.entries, e)
}

// Err returns all of the log's failures, reported or not.
func (l *Log) Err() error {
	return collect(func(e *entry) bool {
		e.seen = e.seen || e.log == l
		return e.log == l
	})
}

// Pending reports whether a failure of the log is still to be reported.
func (l *Log) Pending() bool {
	return collect(func(e *entry) bool { return e.log == l && e.reported == 0 }) != nil
}

// Unnoticed returns the failures that nobody has seen and no test will report.
func (l *Log) Unnoticed() error {
	return take(func(e *entry) bool { return e.log == l && !l.owned && !e.seen && e.reported == 0 })
}

// Take returns the log's unreported failures, and those of children that have
// no owner, and marks them reported.
func (l *Log) Take() error {
	return take(func(e *entry) bool {
		return e.reported == 0 && (e.log == l || e.log.parent == l && !e.log.owned)
	})
}

// TakeFor returns what a test that has used the log's cluster since a time
// must be told: all that was unreported then, or came later. Failures of an
// operator that belongs to an unrelated test are left to that test.
func (l *Log) TakeFor(test string, since Time) error {
	return take(func(e *entry) bool {
		related := !e.log.owned || strings.HasPrefix(test, e.log.owner+"/")
		return (e.reported == 0 || e.reported > since) && (e.log == l || e.log.parent == l && related)
	})
}

// TakeSince returns the unreported failures of every log since a time, and
// earlier ones that have no owner to report them.
func TakeSince(since Time) error {
	return take(func(e *entry) bool {
		return e.reported == 0 && (e.at > since || !e.log.owned && !e.seen)
	})
}

// Summary returns the first line of each failure of the log and its children
// that was unreported at the given time, or came later.
func (l *Log) Summary(since Time) []string {
	ledger.Lock()
	defer ledger.Unlock()
	var lines []string
	for _, e := range ledger.entries {
		if e.log == l || e.log.parent == l && (e.reported == 0 || e.reported > since) {
			line, _, _ := strings.Cut(e.err.Error(), "\n")
			lines = append(lines, line)
		}
	}
	return lines
}

func take(match func(*entry) bool) error {
	return collect(func(e *entry) bool {
		if !match(e) {
			return false
		}
		if e.reported == 0 {
			e.reported = tick()
		}
		return true
	})
}

func collect(match func(*entry) bool) error {
	ledger.Lock()
	defer ledger.Unlock()
	var errs []error
	for _, e := range ledger.entries {
		switch {
		case !match(e):
		case e.count > 1:
			errs = append(errs, fmt.Errorf("%w\n(%d times)", e.err, e.count))
		default:
			errs = append(errs, e.err)
		}
	}
	return errors.Join(errs...)
}

// Expectation absorbs the panics whose value contains a text.
type Expectation struct {
	log  *Log
	text string
	met  chan struct{}
}

// Expect keeps matching panics out of the log until [Expectation.Remove], and
// takes out those that are not yet reported.
func (l *Log) Expect(text string) *Expectation {
	ledger.Lock()
	defer ledger.Unlock()
	x := &Expectation{log: l, text: text, met: make(chan struct{})}
	l.expected = append(l.expected, x)
	ledger.entries = slices.DeleteFunc(ledger.entries, func(e *entry) bool {
		var p *Panic
		return e.log == l && e.reported == 0 && errors.As(e.err, &p) && l.absorb(fmt.Sprint(p.Value))
	})
	return x
}

// Met is closed at the first matching panic.
func (x *Expectation) Met() <-chan struct{} { return x.met }

// Remove ends the expectation.
func (x *Expectation) Remove() {
	ledger.Lock()
	defer ledger.Unlock()
	x.log.expected = slices.DeleteFunc(x.log.expected, func(other *Expectation) bool { return other == x })
}

func (l *Log) absorb(value string) (absorbed bool) {
	for _, x := range l.expected {
		if !strings.Contains(value, x.text) {
			continue
		}
		absorbed = true
		select {
		case <-x.met:
		default:
			close(x.met)
		}
	}
	return absorbed
}

// Holder is embedded in a public type to give this module's other packages the
// type's log without adding to its API.
type Holder struct{ log *Log }

// Hold returns a Holder of l.
func Hold(l *Log) Holder { return Holder{l} }

func (h Holder) failureLog() *Log { return h.log }

// Source is a type that embeds a [Holder].
type Source interface{ failureLog() *Log }

// Of returns the log of s.
func Of(s Source) *Log { return s.failureLog() }
