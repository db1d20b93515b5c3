package blame

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Test describes the test behind an owner.
type Test struct {
	Name string
	// Serial means that the process runs one test at a time, as Ginkgo does.
	Serial bool
	// Diagnoser prints the test's diagnostics.
	Diagnoser interface{ Diagnose() }
}

// Owner stands for a test to which background failures are reported.
type Owner struct {
	Test
	// Opened is the time of the test's first call.
	Opened time.Time

	key    any
	parent *Owner
	began  moment
	ties   map[*Log]*tie
	// since is the last record of the histories before it was opened, and goroutine the one that opened it.
	since     history.Seq
	goroutine uint64
	// explained is set when a subtest has printed diagnostics.
	explained bool
}

// tie is a test's connection with a log that it need not own.
type tie struct {
	// since is the last record of the histories before the test had to do with the log.
	since history.Seq
	// subscribed is when the test asked for the log's failures. It is zero if
	// the log only matters to its diagnostics.
	subscribed moment
	told       []*entry
}

// Evidence is what a cluster, proxy or fault contributes to a failed test's diagnostics. Package diagnose has its implementations.
type Evidence interface {
	// Name begins the thing's lines, and names its files.
	Name() string
}

// Subject is a running thing that has evidence.
type Subject struct {
	Log      *Log
	Evidence Evidence
	// IsCovered is set if the test has mentioned it, or if the test or an enclosing one has started it.
	IsCovered bool
	// Since is the last record of the histories before the test had to do with it.
	Since history.Seq
}

type ownerKey struct{}

// WithOwner returns a context in which new logs belong to o.
func WithOwner(ctx context.Context, o *Owner) context.Context {
	return context.WithValue(ctx, ownerKey{}, o)
}

// Own makes o the owner of a log that was made without a context. No failure may have been added to it yet.
func (o *Owner) Own(l *Log) {
	registry.Lock()
	defer registry.Unlock()
	l.owner = o
}

// Mention makes the test's diagnostics cover l, from now on.
func (o *Owner) Mention(l *Log) {
	registry.Lock()
	defer registry.Unlock()
	o.tieTo(l)
}

// MentionAll is [Owner.Mention] for everything in the process.
func (o *Owner) MentionAll() {
	registry.Lock()
	defer registry.Unlock()
	for _, l := range registry.logs {
		o.tieTo(l)
	}
}

// Subscribe asks for the failures of a cluster that the test shares with
// others. It reports whether the test had not asked before.
func (o *Owner) Subscribe(l *Log) (first bool) {
	registry.Lock()
	defer registry.Unlock()
	t := o.tieTo(l)
	first = t.subscribed == 0
	if first {
		t.subscribed, t.since = tick(), history.Now()
	}
	return first
}

func (o *Owner) tieTo(l *Log) *tie {
	o.ties[l] = cmp.Or(o.ties[l], &tie{since: o.since})
	return o.ties[l]
}

// within reports whether o is other, or a subtest of it.
func (o *Owner) within(other *Owner) bool {
	return o != nil && (o == other || o.parent.within(other))
}

// Enclosing returns the owner and those that cannot end before it does.
func (o *Owner) Enclosing() (owners []*Owner) {
	registry.Lock()
	defer registry.Unlock()
	for _, other := range registry.owners {
		if o.runsInside(other) {
			owners = append(owners, other)
		}
	}
	return owners
}

// runsInside reports whether other is o or encloses it. Serial tests run one at a time, so each one that is open encloses the one that
// runs.
func (o *Owner) runsInside(other *Owner) bool { return o.within(other) || o.Serial && other.Serial }

// concerns reports whether the test must be told of a failure.
func (o *Owner) concerns(e *entry) bool {
	l, cluster := e.log, cmp.Or(e.log.parent, e.log)
	t := o.ties[cluster]
	switch {
	case o.key == GuardKey{}:
		// What failed earlier is left to its owner, if it has one.
		return isUntold(e) && (e.at > o.began || l.owner == nil && !e.seen)
	case l.owner == o, l.owner == nil && cluster.owner == o:
		return isUntold(e)
	case t == nil || t.subscribed == 0:
		return false
	case l != cluster && l.owner != nil && !o.within(l.owner):
		return false // an operator of an unrelated test
	}
	// Parallel tests that share a cluster are all told of what broke it.
	return isUntold(e) || !o.Serial && e.told > t.subscribed && !slices.Contains(t.told, e)
}

func (o *Owner) due(logs []*Log) (entries []*entry) {
	for _, l := range logs {
		entries = append(entries, slices.DeleteFunc(l.withChildren(), func(e *entry) bool { return !o.concerns(e) })...)
	}
	return entries
}

// Collect returns the failures of l and its children that the test must be
// told of, and marks them as reported. An operator that the test started
// reports its own failures, so those are left in its log.
func (o *Owner) Collect(l *Log) error {
	registry.Lock()
	defer registry.Unlock()
	entries := slices.DeleteFunc(o.due([]*Log{l}), func(e *entry) bool { return e.log != l && e.log.owner == o })
	if t := o.ties[l]; t != nil {
		t.told = append(t.told, entries...)
	}
	return tell(entries)
}

// CollectAll is [Owner.Collect] for everything in the process.
func (o *Owner) CollectAll() error {
	registry.Lock()
	defer registry.Unlock()
	return tell(o.due(registry.logs))
}

// Failures returns what [Owner.CollectAll] would, and marks nothing.
func (o *Owner) Failures() error {
	registry.Lock()
	defer registry.Unlock()
	return join(o.due(registry.logs))
}

// Explain notes that the test has printed its diagnostics, which the tests around it need not repeat.
func (o *Owner) Explain() {
	registry.Lock()
	defer registry.Unlock()
	for around := o.parent; around != nil; around = around.parent {
		around.explained = true
	}
	// The cleanups of a container run after its last spec's guard has ended, and still see that spec as failed.
	for _, around := range registry.owners {
		around.explained = around.explained || o.key == GuardKey{} && around.Serial
	}
}

// IsExplained reports whether a subtest has printed diagnostics.
func (o *Owner) IsExplained() bool {
	registry.Lock()
	defer registry.Unlock()
	return o.explained
}

// Subjects returns all running things, and says which of them the test's diagnostics cover.
func (o *Owner) Subjects() (subjects []Subject) {
	registry.Lock()
	defer registry.Unlock()
	for _, l := range registry.logs {
		switch t := o.ties[l]; {
		case l.closed || l.evidence == nil:
		case t != nil:
			subjects = append(subjects, Subject{l, l.evidence, true, t.since})
		case o.key == GuardKey{}, l.owner != nil && o.runsInside(l.owner):
			subjects = append(subjects, Subject{l, l.evidence, true, o.since})
		default:
			subjects = append(subjects, Subject{l, l.evidence, false, history.Now()})
		}
	}
	return subjects
}
