// Package settle knows when operators have seen every write and have no work left.
//
// A look goes through all that can hold work: queues, requests in flight,
// watches that are behind etcd, and goroutines that can run. Every change in
// any of them is counted. If a look finds nothing and the count has not moved
// meanwhile, then all were idle at one moment.
package settle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/run/agent"
	"github.com/steadyenv/steadyenv/internal/run/goroutines"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// Limit is the deadline of a wait whose context has none.
const Limit = time.Minute

// Observer is a component that can show its queues and goroutines. Every operator is one.
type Observer interface{ Inspect() Inside }

// Inside is what can be seen of an operator's work at one moment. It is zero for a binary without the agent.
type Inside struct {
	Queues     []*queues.Tracker
	Goroutines []*goroutines.Group
	// Agent is set while a binary with the agent runs.
	Agent *agent.Session
	// Declared is the work that the operator has announced with testhook.Busy.
	Declared []string
	// Resyncs has the periods of the informers in this process, which go by the real clock.
	Resyncs []time.Duration
	// Expects reports whether a test has declared a reconcile's error expected.
	Expects     func(error) bool
	AllowDenied bool
	Memory      *Memory
}

// Memory is what one wait leaves for the next about one operator. Its zero value is ready.
type Memory struct {
	// tolerated is the set of keys that a tolerant wait has found to keep failing.
	tolerated sync.Map
	// silentAt is the operator's count of activity when its unseen queues were last found silent.
	silentAt atomic.Uint64
	// SkippedPastQueue is set once a FastForward has met a work queue whose delays it cannot shorten.
	SkippedPastQueue atomic.Bool
	unreadable       atomic.Pointer[unreadableList]
}

// ErrHeld is the cause when all that is left to do is kept back by a fault.
var ErrHeld = errors.New("a fault is keeping back what the operator has yet to see")

// Options change when a wait gives up.
type Options struct {
	// Tolerant leaves a key that keeps failing to its back-off, in place of failing with [ErrFailing].
	Tolerant bool
	// Patience is how long a key must have failed, if its error may heal with time; 10 s by default. No pause between retries is longer.
	Patience time.Duration
	// Hasty gives [ErrFailing] as soon as the first quick retries of a key have failed, unless an earlier wait has tolerated it.
	Hasty bool
	// Sparing looks at intervals, and not at each sign of work. It also stops sooner for a key that keeps failing, or asking to go on in vain.
	Sparing bool
	// MayPoll, if it is set, is asked about a reconcile that pauses again and again. If it returns true, that reconcile waits rightly, and is no work.
	MayPoll func() bool
	// MaxWrites, unless it is 0, is how many changes an operator may make before that counts as [ErrLoop].
	MaxWrites int
	// Stall, unless it is 0, is how long the operators may be busy without any activity.
	Stall time.Duration
	// MaxQueued, unless it is 0, is how many keys a controller may have queued.
	MaxQueued int
}

// Wait returns when the components of the clusters are idle.
func Wait(ctx context.Context, clusters []*running.Cluster, opts Options) error {
	s := newSession(clusters, opts)
	defer s.close()
	return s.settle(ctx)
}

// session is one call, which may settle several times.
type session struct {
	Options
	clusters []*running.Cluster
	// roles and only, where they are set, choose the components that are looked at.
	roles []history.Role
	only  *tap.Tap
	holds map[*queues.Tracker]func()
	// computed has when each process was last seen computing.
	computed map[*child.Process]time.Time
	// restedAt has, for one of Kubernetes' own programs, its count of activity when it was last found silent and not computing.
	restedAt map[*child.Process]uint64
	// retried has the keys whose back-off has been cut short.
	retried map[delayedKey]queues.Delayed
	// skipping is set in a FastForward, where a wait on the operator's clock is no work.
	skipping bool
	// interim is set while the looks only decide when to fire the next key or timer, and may therefore be cheaper.
	interim bool
	// caughtUpAt is the operators' number of writes when the feeds last caught up.
	caughtUpAt int

	// The remaining fields begin anew with each wait.
	began            time.Time
	starvationSought time.Time
	fired            map[delayedKey]*firings
	writes           writeCounts
	pauses           pauseCount
	backlogs         map[*history.Actor]*backlogWatcher
}

func newSession(clusters []*running.Cluster, opts Options) *session {
	return &session{
		Options: opts, clusters: clusters,
		holds: map[*queues.Tracker]func(){}, computed: map[*child.Process]time.Time{}, retried: map[delayedKey]queues.Delayed{},
		backlogs: map[*history.Actor]*backlogWatcher{}, restedAt: map[*child.Process]uint64{},
	}
}

// newOnlooker returns a session that lets the operators' timers run. With roles, it looks only at the components that have one of them.
func newOnlooker(clusters []*running.Cluster, roles ...history.Role) *session {
	s := newSession(clusters, Options{})
	s.roles, s.holds = roles, nil
	return s
}

func (s *session) close() {
	for _, d := range s.retried {
		d.RestartBackoff()
	}
	for _, release := range s.holds {
		release()
	}
}

// settle returns when a whole look has found no work.
func (s *session) settle(ctx context.Context) error { return s.settleFor(ctx, false) }

// settleFor is settle. With interim set, it leaves out the last full look, since another wait will follow.
func (s *session) settleFor(ctx context.Context, interim bool) error {
	ctx, cancel := poll.ByDefault(ctx, Limit)
	defer cancel()
	s.began, s.fired, s.writes, s.interim = time.Now(), map[delayedKey]*firings{}, writeCounts{counted: history.Now()}, interim
	clear(s.backlogs)
	s.pauses = pauseCount{}
	var last reason
	var sawWork time.Time
	for {
		v := s.view()
		changes := v.changes()
		why, err := s.look(ctx, v)
		if err == nil && why.idle() {
			var more bool
			more, err = s.bringForward(ctx, v, why, interim)
			if err == nil && !more {
				return why.heldError()
			}
			if err == nil {
				err = s.detectLoop()
			}
			if len(why.pauses) > 0 {
				last = reason{busy: fmt.Sprintf("in %s, %s", why.pauses[0].member, why.pauses[0].Timer)}
			}
			if err == nil && ctx.Err() == nil {
				continue
			}
			if err != nil {
				return err
			}
		}
		if ctx.Err() == nil {
			// Work that has just been seen says more at the deadline than the silence after a sign of it.
			if !why.isSilence {
				last, sawWork = why, time.Now()
			} else if poll.Since(sawWork) > 5*time.Second {
				last = why
			}
			if err = cmp.Or(err, s.giveUp(ctx, v, why)); err != nil {
				return err
			}
		}
		// Goroutines and other processes give no sign when they have finished.
		pause := cmp.Or(why.again, min(50*time.Microsecond+poll.Since(v.lastActive(s.began))/5, 50*time.Millisecond))
		if s.Sparing {
			pause, changes = max(pause, 2*time.Millisecond), nil
		}
		if _, err := poll.PauseOrAny(ctx, pause, changes); err != nil {
			return fmt.Errorf("%w: %s%s%s", err, cmp.Or(last.busy, "the operators keep working"), v.describeBacklog(ctx, last), s.describeWrites())
		}
	}
}

// bringForward follows a look that has found all idle. It deals with the work that waits for a timer, and reports whether another look is needed.
func (s *session) bringForward(ctx context.Context, v view, why reason, interim bool) (more bool, err error) {
	fired, err := s.skipPause(v, why)
	if !fired && err == nil {
		fired, err = s.fireWork(ctx, v)
	}
	switch {
	case fired || err != nil:
		s.interim = true
		return true, err
	case v.activity() != why.activity: // a key may have come due by itself since the look, and then fireWork has not seen it
		return true, nil
	case interim:
		return false, nil
	}
	// The last look is a full one, and comes after the silence.
	more, s.interim = why.unseenQueues && awaitSilence(ctx, v) || s.interim, false
	return more, nil
}

// giveUp returns an error if waiting longer cannot help.
func (s *session) giveUp(ctx context.Context, v view, why reason) error {
	if why.cutOff != "" && poll.Since(v.lastActive(s.began)) > time.Second {
		return fmt.Errorf("%w: %s, and %s", ErrHeld, why.busy, why.cutOff)
	}
	return cmp.Or(s.detectStarvedCache(ctx, v, why), s.detectLoop(), s.detectStall(v, why))
}

// errStalled is the cause when a wait with [Options.Stall] or [Options.MaxQueued] gives up.
var errStalled = errors.New("the operators will not finish their work soon")

// detectStall finds a long queue, and operators that stay busy without any activity, which the test may be holding.
func (s *session) detectStall(v view, why reason) error {
	since := s.began
	if v.reconciling() != "" {
		since = time.Time{} // so only the first of several waits spends Stall on a reconcile that the test holds
	}
	isLong := func(q *queues.Tracker) bool {
		return s.MaxQueued > 0 && q.Queued() > s.MaxQueued && q.Reconciling() != ""
	}
	if slices.ContainsFunc(v.queues(), isLong) || s.Stall > 0 && !why.isSilence && poll.Since(v.lastActive(since)) > s.Stall {
		return errStalled
	}
	return nil
}
