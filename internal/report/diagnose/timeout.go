package diagnose

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// timeoutMargin is left for reporting and cleaning up before `go test -timeout` ends the process without either.
const timeoutMargin = 10 * time.Second

var processBegan = time.Now()

// LastMoment returns when a test should give up so as to be heard before `go
// test -timeout` strikes. t is asked first, if it can tell.
func LastMoment(t any) (at time.Time, ok bool) {
	if knowing, knows := t.(interface{ Deadline() (time.Time, bool) }); knows {
		at, ok = knowing.Deadline()
	} else if f := flag.Lookup("test.timeout"); f != nil {
		timeout, _ := time.ParseDuration(f.Value.String()) // package testing has parsed it
		at, ok = processBegan.Add(timeout), timeout > 0
	}
	left := time.Until(at)
	// `go test -bench` lifts the time-out when the benchmarks begin.
	return at.Add(-min(timeoutMargin, left/10)), ok && left > 0
}

// BeforeTimeout prints a test's diagnostics if it is still running at its
// [LastMoment]. They go to standard error, since the time-out loses the test's own output.
func BeforeTimeout(o *blame.Owner, t any) (cancel func()) {
	at, ok := LastMoment(t)
	if !ok {
		return func() {}
	}
	timer := time.AfterFunc(time.Until(at), func() {
		if q := inquire(o, NoOwnDir); q != nil {
			fmt.Fprintf(os.Stderr, "%s is still running, and go test's -timeout is about to strike\n%s\n", cmp.Or(o.Name, "the suite"), q.explain())
		}
	})
	return func() { timer.Stop() }
}
