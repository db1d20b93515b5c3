package settle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/goroutines"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// promptRetry covers the first retries of a key, whose back-off begins at 5 ms.
const promptRetry = 50 * time.Millisecond

// checkPromptWork finds the delayed keys that would be reconciled before a real pod could start:
// batched events, and retries that come soon. A key that keeps failing, perhaps until its pod runs, does not count.
func (s *session) checkPromptWork(_ context.Context, v view, why *reason) error {
	for _, m := range v {
		_, active := m.Tap.Activity().Read()
		for _, d := range (view{m}).delayed() {
			if d.Kind == queues.Batched || apierrors.IsConflict(d.Err) || d.IsRetry() && time.Since(active) < promptRetry {
				why.busy = fmt.Sprintf("%s is about to reconcile %v", d.Tracker.Name, d.Key)
			}
		}
	}
	return nil
}

// AwaitQuiet returns when the one program behind a tap has seen every write and is silent, whatever its backlog.
func AwaitQuiet(ctx context.Context, c *running.Cluster, program *tap.Tap) error {
	s := newOnlooker([]*running.Cluster{c}, history.System)
	s.only = program
	return poll.Until(ctx, func(ctx context.Context) error {
		why, err := s.lookWith(ctx, s.view(), s.checkRequests, s.checkWatches, s.checkPrograms)
		if err == nil && !why.idle() {
			return errors.New(why.busy)
		}
		return poll.Final(err)
	})
}

// OperatorsIdle takes one cheap look at a cluster's operators, and reports whether they have
// seen every write and have nothing queued. It passes over their sleeping goroutines and all delayed work.
func OperatorsIdle(ctx context.Context, c *running.Cluster) bool {
	s := newOnlooker([]*running.Cluster{c}, history.Operator)
	s.Sparing = true
	why, err := s.lookWith(ctx, s.view(), s.checkRequests, s.checkQueues, s.checkWatches, s.checkPrograms, s.checkPromptWork, s.checkAgents, checkEventsInTransit, s.checkQueues)
	return err == nil && why.idle()
}

// Rests takes one look, and returns 0 unless it is known that nothing happens to the clusters within d: their operators are idle and
// in this process, and nothing in the process is about to wake. Two looks return the same if the operators have done nothing in between.
func Rests(ctx context.Context, clusters []*running.Cluster, d time.Duration) (activity uint64) {
	s := newOnlooker(clusters)
	s.began = time.Now()
	v := s.view()
	isUnseen := func(m member) bool {
		_, attached := m.cluster.Storage()
		return attached != nil || m.Goroutines == nil || len(m.Tap.Lapses()) > 0
	}
	if len(v) == 0 || slices.ContainsFunc(v, isUnseen) {
		return 0
	}
	switch why, err := s.look(ctx, v); {
	case err != nil || !why.idle() || why.held != "" || why.unseenQueues:
	case len(s.view().delayed(queues.Requeued, queues.Failing)) > 0 || slices.ContainsFunc(s.timers(), func(t timer) bool { return t.left <= d }):
	case goroutines.StaysAsleep(d, 0) && !goroutines.MayWake() && RefuseStrangers(clusters) == nil && v.activity() == why.activity:
		return why.activity + 1
	}
	return 0
}

// Conclude follows a wait that has succeeded. Unless a stranger is at work, it marks the histories, so that a failure's story does not advise a Settle.
func Conclude(clusters []*running.Cluster) error {
	if err := RefuseStrangers(clusters); err != nil {
		return err
	}
	for _, c := range clusters {
		c.Test().Mark(history.Settled, "")
	}
	return nil
}

// RefuseStrangers returns an error if a controller that no operator owns is at work on the clusters, since nothing shows when that has finished.
// Either its informers watch through the test's config, or the clusters have no operator that the caller could be waiting for.
func RefuseStrangers(clusters []*running.Cluster) error {
	watched := slices.ContainsFunc(clusters, func(c *running.Cluster) bool { return c.Test().HasInformer() })
	const controller = upstream.ControllerPackage + "."
	if watched && goroutines.HasStray(controller, upstream.DelaysKeys) || len(running.ListAll(clusters, history.Operator)) == 0 && goroutines.HasStray(controller) {
		return errors.New("the suite has started a manager or a controller itself, and nothing shows when that has finished; " +
			"start it with StartOperator, or wait for it with Eventually")
	}
	return nil
}
