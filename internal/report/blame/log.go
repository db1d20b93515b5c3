// Package blame decides which test is told of a failure in the background.
//
// Each thing that can fail (a cluster, an operator, a proxy, a goroutine) has a
// [Log]. Each test has an [Owner]. A log gets its owner when it is made, and
// [Owner.Collect] is the one rule for what a test is told.
package blame

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/locked"
)

// maxEntries bounds both the reported and the unreported failures that a log keeps.
const maxEntries = 50

var errTooMany = fmt.Errorf("there were further failures, but only the first %d are kept", maxEntries)

// Log holds the background failures of one thing. The registry's mutex guards its fields.
type Log struct {
	owner    *Owner // nil if no test started the thing
	parent   *Log
	children []*Log
	evidence Evidence
	secrets  *secrets.Hider
	entries  []*entry
	expected locked.List[expectation]
	closed   bool
}

type entry struct {
	log   *Log
	err   error
	key   string // equal for repeats
	count int
	at    moment
	told  moment // zero until a test has been told
	seen  bool   // returned by Err
}

// NewLog returns a log that belongs to the owner in ctx, if there is one. An
// operator's log has its cluster's as the parent. Close it when the thing ends.
func NewLog(ctx context.Context, parent *Log) *Log {
	l := &Log{parent: parent}
	l.owner, _ = ctx.Value(ownerKey{}).(*Owner)
	registry.Lock()
	defer registry.Unlock()
	siblings := l.siblings()
	*siblings = append(*siblings, l)
	return l
}

func (l *Log) siblings() *[]*Log {
	if l.parent != nil {
		return &l.parent.children
	}
	return &registry.logs
}

// SetEvidence sets what the thing contributes to the diagnostics of a failed test.
func (l *Log) SetEvidence(e Evidence) {
	registry.Lock()
	defer registry.Unlock()
	l.evidence = e
}

// SetHider keeps the values of Secrets out of the failures of the log and its children.
func (l *Log) SetHider(h secrets.Hider) {
	registry.Lock()
	defer registry.Unlock()
	l.secrets = &h
}

// hider returns the hider of the log's cluster. A log without a cluster, such as a goroutine's, may quote any cluster's Secrets.
func (l *Log) hider() (h secrets.Hider) {
	if own := cmp.Or(l.parent, l).secrets; own != nil {
		return *own
	}
	for _, other := range registry.logs {
		if other.secrets != nil {
			h = h.With(*other.secrets)
		}
	}
	return h
}

// Add records a failure. Repeats of one that is not yet reported are counted.
func (l *Log) Add(err error) {
	e := &entry{log: l, err: err, key: err.Error(), count: 1}
	registry.Lock()
	defer registry.Unlock()
	if p := asPanic(err); p != nil {
		if l.absorb(p) {
			return
		}
		e.key = fmt.Sprint(p.Location, p.Value)
		if p.Recorded() {
			e.told, e.seen = longAgo, true
		}
	}
	untold := l.matching(isUntold)
	find := func() int { return slices.IndexFunc(untold, func(other *entry) bool { return other.key == e.key }) }
	if e.told == 0 && find() < 0 && len(untold) >= maxEntries {
		e.err, e.key = errTooMany, errTooMany.Error()
	}
	if i := find(); i >= 0 {
		untold[i].count++
		return
	}
	e.at = tick()
	l.entries = append(l.entries, e)
	l.tidy()
}

func asPanic(err error) (p *catch.Panic) {
	errors.As(err, &p)
	return p
}

func isUntold(e *entry) bool { return e.told == 0 }

// Err returns the log's failures, reported or not.
func (l *Log) Err() error {
	registry.Lock()
	defer registry.Unlock()
	for _, e := range l.entries {
		e.seen = true
	}
	return join(l.entries)
}

// Peek is [Log.Err] for a caller that will not pass the failures on, so they do not count as seen.
func (l *Log) Peek() error {
	registry.Lock()
	defer registry.Unlock()
	return join(l.entries)
}

// Claim returns the unreported failures for a caller that reports them itself,
// such as a start that has failed.
func (l *Log) Claim() error {
	registry.Lock()
	defer registry.Unlock()
	return tell(l.matching(isUntold))
}

// Close marks the end of the thing. It returns the failures that nobody has
// seen and that no owner will collect.
func (l *Log) Close() error {
	registry.Lock()
	defer registry.Unlock()
	l.closed = true
	defer l.tidy()
	if l.owner != nil {
		return nil
	}
	unseen := l.matching(func(e *entry) bool { return isUntold(e) && !e.seen })
	_ = tell(l.matching(isUntold))
	return join(unseen)
}

// Summary returns the first line of each failure that a test should see, with a panic's line of code. Those are all of the log's own
// failures, and those of its children that were not reported before the test began.
func (l *Log) Summary(o *Owner) (lines []string) {
	registry.Lock()
	defer registry.Unlock()
	for _, e := range l.withChildren() {
		if e.log == l || isUntold(e) || e.told > o.began {
			line, _, _ := strings.Cut(e.err.Error(), "\n")
			if p := asPanic(e.err); p != nil {
				line += " at " + path.Base(p.Location)
			}
			lines = append(lines, line)
		}
	}
	return lines
}

func (l *Log) matching(match func(*entry) bool) []*entry {
	return slices.DeleteFunc(slices.Clone(l.entries), func(e *entry) bool { return !match(e) })
}

func (l *Log) withChildren() []*entry {
	all := slices.Clone(l.entries)
	for _, child := range l.children {
		all = append(all, child.entries...)
	}
	return all
}

// tidy forgets the oldest reported failures, and a closed log that has nothing left to report.
func (l *Log) tidy() {
	surplus := len(l.entries) - len(l.matching(isUntold)) - maxEntries
	l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool {
		if isUntold(e) {
			return false
		}
		surplus--
		return surplus >= 0
	})
	if l.closed && !slices.ContainsFunc(l.withChildren(), isUntold) {
		siblings := l.siblings()
		*siblings = slices.DeleteFunc(*siblings, func(other *Log) bool { return other == l })
		if l.parent != nil {
			l.parent.tidy()
		}
	}
}

// tell marks the entries as reported, and returns them as one error.
func tell(entries []*entry) error {
	for _, e := range entries {
		if isUntold(e) {
			e.told = tick()
		}
		e.log.tidy()
	}
	return join(entries)
}

func join(entries []*entry) error {
	var errs []error
	for _, e := range entries {
		err := e.log.hider().Wrap(e.err)
		if e.count > 1 {
			err = fmt.Errorf("%w\n(%d times)", err, e.count)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Holder is embedded in a public type to give this module's other packages the
// type's log without adding to its API.
type Holder struct{ log *Log }

// NewHolder returns a Holder of l.
func NewHolder(l *Log) Holder { return Holder{l} }

func (h Holder) failureLog() *Log { return h.log }

// Source is a type that embeds a [Holder].
type Source interface{ failureLog() *Log }

// Of returns the log of s.
func Of(s Source) *Log { return s.failureLog() }

// expectation absorbs the panics whose value contains a text.
type expectation struct {
	text string
	meet func()
}

// Expect keeps matching panics out of the log until end is called, and
// takes out those that are not yet reported. met is closed at the first such panic.
func (l *Log) Expect(text string) (met <-chan struct{}, end func()) {
	registry.Lock()
	defer registry.Unlock()
	first := make(chan struct{})
	end = l.expected.Add(expectation{text, sync.OnceFunc(func() { close(first) })})
	l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool {
		p := asPanic(e.err)
		return isUntold(e) && p != nil && l.absorb(p)
	})
	return first, end
}

func (l *Log) absorb(p *catch.Panic) (absorbed bool) {
	for _, x := range l.expected.All() {
		if strings.Contains(fmt.Sprint(p.Value), x.text) {
			absorbed = true
			x.meet()
		}
	}
	return absorbed
}
