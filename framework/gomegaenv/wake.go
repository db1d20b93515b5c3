// Package gomegaenv makes Gomega's Eventually look again as soon as a cluster
// is written to, instead of sleeping out its polling interval.
//
// Time-outs, matchers and messages stay Gomega's own, and the polling interval
// remains as the longest pause. A suite that gets quicker can show races that its
// polling has hidden, such as an Update right after a wait that now conflicts.
package gomegaenv

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/private"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

// WakeOnWrites makes every call of Gomega's package-level Eventually wake on
// writes to these clusters, until t ends. Call it where the clusters are started:
//
//	gomegaenv.WakeOnWrites(GinkgoT(), c)
//
// It replaces gomega.Default, so parallel tests in one process should use [Wrap].
func WakeOnWrites(t framework.TB, clusters ...*cluster.Cluster) {
	t.Helper()
	before := gomega.Default
	waking := Wrap(t, before, clusters...)
	framework.Use(t) // which fails properly where t takes no cleanup
	t.Cleanup(func() { gomega.Default = before })
	gomega.Default = waking
}

// Wrap returns a Gomega like g, such as one from NewWithT, whose Eventually wakes on writes to these clusters.
func Wrap(t framework.TB, g gomega.Gomega, clusters ...*cluster.Cluster) gomega.Gomega {
	t.Helper()
	all, err := running.All(clusters)
	if g == nil {
		err = errors.New("the Gomega is nil")
	}
	if err != nil {
		t.Fatalf("gomegaenv: %v", err)
	}
	if outer, ok := g.(waking); ok {
		return waking{outer.Gomega, slices.Concat(outer.clusters, all)}
	}
	return waking{g, all}
}

type waking struct {
	gomega.Gomega
	clusters []*running.Cluster
}

// Inner is how RegisterFailHandler and its like find the real Gomega.
func (w waking) Inner() gomega.Gomega {
	if wrapper, ok := w.Gomega.(interface{ Inner() gomega.Gomega }); ok {
		return wrapper.Inner()
	}
	return w.Gomega
}

func (w waking) Eventually(actualOrCtx any, args ...any) types.AsyncAssertion {
	return w.EventuallyWithOffset(0, actualOrCtx, args...)
}

// EventuallyWithOffset has Gomega poll without a pause, and moves the pause into the polled function.
func (w waking) EventuallyWithOffset(offset int, actualOrCtx any, args ...any) types.AsyncAssertion {
	all, at := append([]any{actualOrCtx}, args...), 0
	if _, isContext := actualOrCtx.(context.Context); isContext && len(args) > 0 {
		at = 1
	}
	polled := reflect.ValueOf(all[at])
	if polled.Kind() != reflect.Func || polled.IsNil() {
		return w.Gomega.EventuallyWithOffset(offset, actualOrCtx, args...)
	}
	a := &assertion{clusters: w.clusters, ctx: context.Background()}
	all[at] = reflect.MakeFunc(polled.Type(), func(in []reflect.Value) []reflect.Value {
		a.pause()
		if polled.Type().IsVariadic() {
			return polled.CallSlice(in)
		}
		return polled.Call(in)
	}).Interface()
	inner := w.Gomega.EventuallyWithOffset(offset, all[0], all[1:]...)
	// Gomega has parsed the arguments, in all their forms.
	interval, ctx := private.Field[time.Duration](inner, "pollingInterval"), private.Field[context.Context](inner, "ctx")
	defaults := private.Value(reflect.ValueOf(w.Inner()), "DurationBundle")
	if interval == nil || ctx == nil || !defaults.IsValid() {
		return w.Gomega.EventuallyWithOffset(offset, actualOrCtx, args...) // a Gomega that we do not know
	}
	if a.interval = *interval; a.interval < 0 {
		a.interval = time.Duration(defaults.FieldByName("EventuallyPollingInterval").Int())
	}
	if *ctx != nil {
		a.ctx = *ctx
	}
	a.AsyncAssertion = inner.WithPolling(0)
	return a
}

// assertion keeps the polling interval for itself. Should and its like are
// Gomega's own methods, so failures point at the caller's line.
type assertion struct {
	types.AsyncAssertion
	clusters []*running.Cluster
	ctx      context.Context
	interval time.Duration
	steady   bool // it must pass repeatedly, which means nothing without the pauses
	waker    *running.Waker
}

func (a *assertion) pause() {
	switch {
	case a.waker == nil:
		a.waker = running.NewWaker(a.clusters)
	case a.steady:
		_ = poll.Pause(a.ctx, a.interval) // Gomega reports the context's end
	default:
		_ = a.waker.Sleep(a.ctx, a.interval)
	}
}

func (a *assertion) with(inner types.AsyncAssertion) types.AsyncAssertion {
	a.AsyncAssertion = inner
	return a
}

func (a *assertion) WithPolling(interval time.Duration) types.AsyncAssertion {
	a.interval = interval
	return a
}

func (a *assertion) ProbeEvery(interval time.Duration) types.AsyncAssertion {
	return a.WithPolling(interval)
}
func (a *assertion) Within(timeout time.Duration) types.AsyncAssertion { return a.WithTimeout(timeout) }

func (a *assertion) WithTimeout(timeout time.Duration) types.AsyncAssertion {
	return a.with(a.AsyncAssertion.WithTimeout(timeout))
}

func (a *assertion) WithOffset(offset int) types.AsyncAssertion {
	return a.with(a.AsyncAssertion.WithOffset(offset))
}

func (a *assertion) WithArguments(args ...any) types.AsyncAssertion {
	return a.with(a.AsyncAssertion.WithArguments(args...))
}

func (a *assertion) WithContext(ctx context.Context) types.AsyncAssertion {
	a.ctx = cmp.Or(ctx, a.ctx)
	return a.with(a.AsyncAssertion.WithContext(ctx))
}

func (a *assertion) MustPassRepeatedly(count int) types.AsyncAssertion {
	a.steady = count > 1
	return a.with(a.AsyncAssertion.MustPassRepeatedly(count))
}
