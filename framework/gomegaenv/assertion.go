package gomegaenv

import (
	"cmp"
	"context"
	"reflect"
	"time"

	"github.com/onsi/gomega/types"

	"github.com/steadyenv/steadyenv/internal/run/settle"
)

// unset stands, as in Gomega, for an interval that has its default.
const unset = time.Duration(-1)

// assertion passes all that it is told on to Gomega's, and remembers what decides when that polls and ends.
type assertion struct {
	inner             types.AsyncAssertion
	from              waking
	consistently      bool
	polls             bool            // it was given a function, and no value such as a channel
	ctx               context.Context // nil if none was given
	timeout, interval time.Duration
	pacer             *pacer // of the latest Should or ShouldNot
}

// note takes Eventually's arguments apart from the function: a context, the time-out and the polling interval.
func (a *assertion) note(args []any) {
	intervals := []*time.Duration{&a.timeout, &a.interval}
	for _, arg := range args {
		if ctx, ok := arg.(context.Context); ok {
			a.ctx = ctx
		} else if len(intervals) > 0 {
			*intervals[0], intervals = durationOf(arg), intervals[1:]
		}
	}
}

// durationOf reads the forms that Gomega documents: a duration, its text, or a number of seconds.
func durationOf(arg any) time.Duration {
	if d, ok := arg.(time.Duration); ok {
		return d
	}
	value := reflect.ValueOf(arg)
	if seconds := reflect.TypeFor[float64](); value.CanConvert(seconds) {
		return time.Duration(value.Convert(seconds).Float() * float64(time.Second))
	}
	d, _ := time.ParseDuration(value.String()) // Gomega has failed the test for what is no duration
	return d
}

func (a *assertion) WithTimeout(timeout time.Duration) types.AsyncAssertion {
	a.timeout = timeout
	a.inner.WithTimeout(timeout)
	return a
}

func (a *assertion) WithPolling(interval time.Duration) types.AsyncAssertion {
	a.interval = interval
	a.inner.WithPolling(interval)
	return a
}

func (a *assertion) WithContext(ctx context.Context) types.AsyncAssertion {
	a.ctx = ctx
	a.inner.WithContext(ctx)
	return a
}

func (a *assertion) WithOffset(offset int) types.AsyncAssertion {
	a.inner.WithOffset(offset + 1) // for our Should
	return a
}

func (a *assertion) WithArguments(args ...any) types.AsyncAssertion {
	a.inner.WithArguments(args...)
	return a
}

func (a *assertion) MustPassRepeatedly(count int) types.AsyncAssertion {
	a.inner.MustPassRepeatedly(count)
	return a
}

func (a *assertion) Within(timeout time.Duration) types.AsyncAssertion { return a.WithTimeout(timeout) }

func (a *assertion) ProbeEvery(interval time.Duration) types.AsyncAssertion {
	return a.WithPolling(interval)
}

func (a *assertion) Should(matcher types.GomegaMatcher, description ...any) bool {
	a.from.own.THelper()
	return a.inner.Should(a.begin(matcher, true), description...)
}

func (a *assertion) To(matcher types.GomegaMatcher, description ...any) bool {
	a.from.own.THelper()
	return a.inner.Should(a.begin(matcher, true), description...)
}

func (a *assertion) ShouldNot(matcher types.GomegaMatcher, description ...any) bool {
	a.from.own.THelper()
	return a.inner.ShouldNot(a.begin(matcher, false), description...)
}

func (a *assertion) ToNot(matcher types.GomegaMatcher, description ...any) bool {
	a.from.own.THelper()
	return a.inner.ShouldNot(a.begin(matcher, false), description...)
}

func (a *assertion) NotTo(matcher types.GomegaMatcher, description ...any) bool {
	a.from.own.THelper()
	return a.inner.ShouldNot(a.begin(matcher, false), description...)
}

// begin is called just before Gomega begins to wait, and returns the matcher to give it.
func (a *assertion) begin(matcher types.GomegaMatcher, wanted bool) types.GomegaMatcher {
	ctx, defaults, timeout := cmp.Or(a.ctx, context.Background()), a.from.own.DurationBundle, a.timeout
	switch {
	case timeout >= 0:
	case a.consistently:
		timeout = defaults.ConsistentlyDuration
	case a.ctx == nil || defaults.EnforceDefaultTimeoutsWhenUsingContexts:
		timeout = defaults.EventuallyTimeout
	}
	clusters := a.from.clusters
	settled := a.from.settles && letFinish(ctx, clusters, timeout) && settle.Conclude(clusters) == nil
	switch {
	case a.polls && !a.consistently:
		a.pacer = a.newPacer(ctx, timeout, settled)
		return pacedMatcher{matcher, wanted, a.pacer}
	case a.polls && settled:
		return &restMatcher{matcher, wanted, ctx, clusters, time.Now().Add(timeout), settle.Rests(ctx, clusters, timeout)}
	}
	return matcher
}
