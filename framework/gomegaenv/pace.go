package gomegaenv

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

// No extra poll begins so near the deadline that it may be cut short, for its error would replace
// the real reason. That margin is leastMargin plus marginPolls times the longest poll so far.
const (
	leastMargin = 100 * time.Millisecond
	marginPolls = 3
)

// pacer shortens the pauses of one wait.
//
// Nothing can end Gomega's own pause early. So the pacer sleeps at the end of each poll that
// has failed, before Gomega has its outcome, and then tells Gomega to pause for what is left.
// Gomega thus sees only real polls, and decides by itself when the wait is over, and why.
type pacer struct {
	inner    types.AsyncAssertion
	waker    *settle.Waker
	ctx      context.Context
	deadline time.Time // zero if there is none
	interval time.Duration
	// settling has the clusters whose operators finish before each poll. It is nil once they have failed to.
	settling []*running.Cluster

	// began is when the latest poll began, and due is when Gomega alone would make its next poll.
	began, due time.Time
	longest    time.Duration
	// matching is set between a poll and its match. Gomega also calls the matcher to word a message, from any goroutine.
	matching atomic.Bool
}

// newPacer returns the pacer of one wait. A negative time-out stands for none.
func (a *assertion) newPacer(ctx context.Context, timeout time.Duration, settled bool) *pacer {
	p := &pacer{inner: a.inner, waker: settle.NewWaker(a.from.clusters), ctx: ctx, interval: a.interval}
	if settled {
		p.settling = a.from.clusters
	}
	if p.interval < 0 {
		p.interval = a.from.own.DurationBundle.EventuallyPollingInterval
	}
	p.deadline, _ = p.ctx.Deadline()
	if end := time.Now().Add(timeout); timeout >= 0 && (p.deadline.IsZero() || end.Before(p.deadline)) {
		p.deadline = end
	}
	return p
}

// observe returns a function like polled, which tells the pacer of each call.
func (a *assertion) observe(polled reflect.Value) any {
	call := polled.Call
	if polled.Type().IsVariadic() {
		call = polled.CallSlice
	}
	return reflect.MakeFunc(polled.Type(), func(in []reflect.Value) []reflect.Value {
		p := a.pacer
		p.began = time.Now()
		p.inner.WithPolling(p.interval)
		defer func() {
			thrown := recover()
			if _, failed := thrown.(failedAssertion); failed && polled.Type().NumOut() == 0 {
				p.matching.Store(true) // the failure is then the value to match
			} else if failed {
				p.sleep()
			}
			if thrown != nil {
				panic(thrown)
			}
		}()
		out := call(in)
		switch {
		case slices.ContainsFunc(out, func(result reflect.Value) bool { return isSignal(result.Interface()) }):
		case len(out) > 1 && slices.ContainsFunc(out[1:], isSet):
			p.sleep()
		default:
			p.matching.Store(true)
		}
		return out
	}).Interface()
}

// failedAssertion is what the Gomega of a polled function panics with.
type failedAssertion interface{ GinkgoRecoverShouldIgnoreThisPanic() }

func isSet(result reflect.Value) bool {
	value := reflect.ValueOf(result.Interface())
	return value.IsValid() && !value.IsZero()
}

// isSignal recognises StopTrying and TryAgainAfter, which say by themselves what comes next.
func isSignal(value any) bool {
	err, _ := value.(error)
	return errors.As(err, new(gomega.PollingSignalError))
}

// sleep waits after a failed poll until a cluster is written to, or the next poll is due.
func (p *pacer) sleep() {
	now := time.Now()
	p.longest = max(p.longest, now.Sub(p.began))
	if !p.began.Before(p.due) {
		p.due = now.Add(p.interval)
	}
	ctx := p.ctx
	if !p.deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, p.deadline.Add(-leastMargin-marginPolls*p.longest))
		defer cancel()
	}
	err := p.waker.Sleep(ctx, time.Until(p.due))
	if err == nil && p.settling != nil && !letFinish(ctx, p.settling, 0) {
		p.settling = nil
	}
	switch {
	case err == nil:
		p.inner.WithPolling(0)
	case p.ctx.Err() == nil && time.Now().Before(p.deadline):
		p.inner.WithPolling(max(0, time.Until(p.due)))
	}
	// Otherwise the wait is over. With no pause, Gomega would choose by chance between that and another poll.
}

type pacedMatcher struct {
	types.GomegaMatcher
	wanted bool
	pacer  *pacer
}

func (m pacedMatcher) Match(actual any) (bool, error) {
	ofAPoll := m.pacer.matching.Swap(false)
	matches, err := m.GomegaMatcher.Match(actual)
	if ofAPoll && (matches != m.wanted || err != nil) && !isSignal(err) {
		m.pacer.sleep()
	}
	return matches, err
}
