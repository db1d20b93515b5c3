package blame

import (
	"strings"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/caller"
)

// moment orders failures and tests. It is a counter, not a clock.
type moment uint64

// longAgo comes before every test.
const longAgo moment = 1

// registry is the process's only state about tests and failures. Its mutex
// also guards every log and owner.
var registry = struct {
	sync.Mutex
	now    moment
	logs   []*Log // those without a parent, until they are closed and reported
	owners map[any]*Owner
	// tests has the name of the test that each goroutine has first acted for. Those that have ended stay.
	tests map[uint64]string
}{owners: map[any]*Owner{}, tests: map[uint64]string{}}

func tick() moment {
	registry.now = max(registry.now, longAgo) + 1
	return registry.now
}

// Runner is a test framework whose values of t do not identify a test, as GinkgoT()'s do not.
type Runner interface {
	// CurrentTest returns a key that is equal for the nodes whose cleanups run together.
	CurrentTest() string
	// TakesCleanups reports whether the running node may register a cleanup.
	TakesCleanups() bool
}

// CurrentRunner is set during initialisation by the package that adapts such a framework. It is nil if none is linked in.
var CurrentRunner Runner

// Open returns the owner that has the key, and makes it from test if there is none.
func Open(key any, test Test) (o *Owner, made bool) {
	registry.Lock()
	defer registry.Unlock()
	if known := registry.owners[key]; known != nil {
		return known, false
	}
	o = &Owner{
		Test: test, Opened: time.Now(), key: key, ties: map[*Log]*tie{}, began: tick(), since: history.Now(), goroutine: caller.Goroutine(),
	}
	// Package testing shows a subtest's parent in its name alone.
	for _, other := range registry.owners {
		if strings.HasPrefix(test.Name, other.Name+"/") && (o.parent == nil || len(other.Name) > len(o.parent.Name)) {
			o.parent = other
		}
	}

	if registry.tests[o.goroutine] == "" && !test.Serial {
		registry.tests[o.goroutine] = test.Name
	}
	registry.owners[key] = o
	return o, true
}

// HasMade reports whether a record comes from the test's own goroutine.
func (o *Owner) HasMade(r *history.Record) bool { return r.Goroutine == o.goroutine }

// IsOthers reports whether a record comes from a test that is neither this one, nor around it, nor inside it.
func (o *Owner) IsOthers(r *history.Record) bool {
	registry.Lock()
	defer registry.Unlock()
	name := registry.tests[r.Goroutine]
	return name != "" && !o.Serial && !o.HasMade(r) && !strings.HasPrefix(o.Name+"/", name+"/") && !strings.HasPrefix(name, o.Name+"/")
}

// Everything returns all running things, whoever has started them.
func Everything() []Subject { return new(Owner).Subjects() }

// Find returns the open owner that has the key, or nil.
func Find(key any) *Owner {
	registry.Lock()
	defer registry.Unlock()
	return registry.owners[key]
}

// Close is called when the owner's test has ended.
func (o *Owner) Close() {
	registry.Lock()
	defer registry.Unlock()
	if registry.owners[o.key] == o {
		delete(registry.owners, o.key)
	}
}

// GuardKey is the key of the guard: the owner that stands for the running spec,
// and is told of whatever fails in the process meanwhile.
type GuardKey struct{}
