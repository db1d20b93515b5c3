package settle

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/goroutines"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// errStalled is the cause when a wait with [Options.Stall] gives up.
var errStalled = errors.New("the operators have work, and are not getting on with it")

// detectStall takes operators that stay busy without any activity for ones that the test is holding.
func (s *session) detectStall(v view, why reason) error {
	since := s.began
	for _, m := range v {
		if slices.ContainsFunc(m.Queues, func(q *queues.Tracker) bool { return q.Reconciling() != "" }) {
			since = time.Time{} // a reconcile that is held through several waits costs only the first of them its time
		}
	}
	if s.Stall > 0 && !why.isSilence && poll.Since(v.lastActive(since)) > s.Stall {
		return errStalled
	}
	return nil
}

// Rests takes one look, and reports whether the clusters have operators that are idle and that no timer can wake within d.
// That is known only of those in this process. activity is equal for two looks if they have done nothing in between.
func Rests(ctx context.Context, clusters []*running.Cluster, d time.Duration) (activity uint64, rests bool) {
	s := newOnlooker(clusters)
	s.began = time.Now()
	v := s.view()
	if len(v) == 0 || slices.ContainsFunc(v, func(m member) bool { return m.ResyncsWithin == nil || m.ResyncsWithin(d) }) {
		return 0, false
	}
	why, err := s.look(ctx, v)
	if err != nil || !why.idle() || why.held != "" || why.unseenQueues || slices.ContainsFunc(s.timers(), func(t timer) bool { return t.left <= d }) {
		return 0, false
	}
	for _, m := range s.view() {
		if _, attached := m.cluster.Storage(); attached != nil || len(m.Tap.Lapses()) > 0 ||
			slices.ContainsFunc(m.delayed(), queues.Delayed.IsRetry) || goroutines.MayWakeItself(m.Goroutines) {
			return 0, false
		}
	}
	return why.activity, v.activity() == why.activity && RefuseStrangers(clusters) == nil
}
