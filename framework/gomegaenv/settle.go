package gomegaenv

import (
	"context"
	"time"

	"github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

// SettleFirst makes each of Gomega's package-level Eventually and Consistently let the operators
// on these clusters finish before it looks, until t ends. A spec's next edit then meets an operator
// at rest, so a missing watch is no longer hidden by a reconcile that was due anyway.
//
//	gomegaenv.SettleFirst(GinkgoT(), c)
//
// Eventually also wakes on writes, as with [WakeOnWrites]. Consistently ends as soon as the operators
// are idle and nothing in the process can wake in its time, so its function must not go by the clock.
//
// Settling never fails a spec. If a reconcile keeps failing, the spec is holding the operator, or over 200
// keys are queued, the wait goes on as Gomega's own. The time before the first look does not count towards its time-out.
func SettleFirst(t framework.TB, clusters ...*cluster.Cluster) {
	t.Helper()
	wrapDefault(t, clusters, true)
}

const (
	// leastPatience is how long operators that keep working get to finish, if the wait's time-out is shorter.
	leastPatience = 10 * time.Second
	// heldAfter is how long they may be busy without a sign of life before the spec is taken to be holding them.
	heldAfter = 2 * time.Second
	// longQueue is the most keys that are waited for in one queue. A spec that makes more is about scale, and may need only one of them.
	longQueue = 200
)

// letFinish reports whether the operators have finished. A reconcile that keeps failing gets only its first quick retries.
func letFinish(ctx context.Context, clusters []*running.Cluster, timeout time.Duration) bool {
	ctx, cancel := poll.Within(ctx, max(timeout, leastPatience))
	defer cancel()
	return settle.Wait(ctx, clusters, settle.Options{Hasty: true, Stall: heldAfter, MaxQueued: longQueue}) == nil
}

func (w waking) Consistently(actualOrCtx any, args ...any) types.AsyncAssertion {
	return w.await(true, 0, append([]any{actualOrCtx}, args...))
}

func (w waking) ConsistentlyWithOffset(offset int, actualOrCtx any, args ...any) types.AsyncAssertion {
	return w.await(true, offset, append([]any{actualOrCtx}, args...))
}

// restMatcher ends a Consistently after a poll that has passed, if the operators were at rest before and after it, and will stay so.
type restMatcher struct {
	types.GomegaMatcher
	wanted   bool
	ctx      context.Context
	clusters []*running.Cluster
	end      time.Time

	// rest is what [settle.Rests] has returned after the poll before.
	rest uint64
}

func (m *restMatcher) Match(actual any) (bool, error) {
	matches, err := m.GomegaMatcher.Match(actual)
	if err != nil || matches != m.wanted {
		return matches, err
	}
	before := m.rest
	if m.rest = settle.Rests(m.ctx, m.clusters, time.Until(m.end)); m.rest != 0 && m.rest == before {
		err = gomega.StopTrying("nothing more can happen").Successfully()
	}
	return matches, err
}
