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
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/run/goroutines"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// Limit is the deadline of a wait whose context has none.
const Limit = time.Minute

// Managers is a component that runs managers in this process.
type Managers interface{ Inspect() Inside }

// Inside is what can be seen of those at one moment.
type Inside struct {
	Queues     []*queues.Tracker
	Goroutines []*goroutines.Group
	// Declared is work that the operator has announced with testhook.Busy, or nil.
	Declared error
	// Expects reports whether a test has declared a reconcile's error expected.
	Expects func(error) bool
}

// ErrHeld is the cause when all that is left to do is kept back by a fault.
var ErrHeld = errors.New("a fault is keeping back what the operator has yet to see")

// Options make a wait less strict.
type Options struct {
	// Tolerant tries each failing key once more and then leaves it, and gives up
	// soon on operators that are stuck or keep writing.
	Tolerant bool
}

// The limits of a tolerant wait.
const (
	tolerantStall  = 3 * time.Second
	tolerantWrites = 200
)

// Wait returns when the components of the clusters are idle.
func Wait(ctx context.Context, clusters []*running.Cluster, opts Options) error {
	s := newSession(clusters, opts)
	defer s.close()
	return s.settle(ctx)
}

// OperatorsIdle takes one cheap look at a cluster's operators, and reports whether they have
// seen every write and have nothing queued. It passes over their goroutines and their timers.
func OperatorsIdle(ctx context.Context, c *running.Cluster) bool {
	s := newSession([]*running.Cluster{c}, Options{})
	s.roles, s.holds = []history.Role{history.Operator}, nil
	why, err := s.lookWith(ctx, s.view(), s.checkRequests, s.checkQueues, s.checkWatches, s.checkPrograms, s.checkPromptWork, s.checkQueues)
	return err == nil && why.idle()
}

// session is one call, which may settle several times.
type session struct {
	Options
	clusters []*running.Cluster
	// roles, if there are any, are those of the components that are looked at.
	roles  []history.Role
	census goroutines.Census
	holds  map[*queues.Tracker]func()
	// computed has when each process was last seen computing.
	computed map[*child.Process]time.Time

	// These are of the current wait.
	began    time.Time
	fired    map[delayedKey]int
	writes   writeCounts
	backlogs backlogWatchers
}

func newSession(clusters []*running.Cluster, opts Options) *session {
	return &session{Options: opts, clusters: clusters, holds: map[*queues.Tracker]func(){}, computed: map[*child.Process]time.Time{}}
}

func (s *session) close() {
	for _, release := range s.holds {
		release()
	}
}

func (s *session) settle(ctx context.Context) error {
	ctx, cancel := poll.ByDefault(ctx, Limit)
	defer cancel()
	s.began, s.fired, s.writes = time.Now(), map[delayedKey]int{}, writeCounts{counted: history.Now()}
	var last reason
	for {
		v := s.view()
		changes := v.changes()
		why, err := s.look(ctx, v)
		if err == nil && why.idle() {
			var fired bool
			if fired, err = s.fireWork(ctx, v); !fired && err == nil {
				return why.heldError()
			}
			if fired {
				continue
			}
		}
		if ctx.Err() == nil {
			if last = why; err == nil {
				err = s.giveUp(v, why)
			}
			if err != nil {
				return err
			}
		}
		// Goroutines and other processes give no sign when they have finished.
		pause := cmp.Or(why.again, min(50*time.Microsecond+time.Since(v.lastActive(s.began))/5, 50*time.Millisecond))
		if _, err := poll.PauseOrAny(ctx, pause, changes); err != nil {
			return fmt.Errorf("%w: %s%s", err, cmp.Or(last.busy, "the operators keep working"), s.describeWrites())
		}
	}
}

// giveUp returns an error if waiting longer cannot help.
func (s *session) giveUp(v view, why reason) error {
	stalled := time.Since(v.lastActive(s.began))
	switch {
	case why.cutOff != "" && stalled > time.Second:
		return fmt.Errorf("%w: %s, and %s", ErrHeld, why.busy, why.cutOff)
	case s.Tolerant && stalled > tolerantStall:
		return errors.New(why.busy)
	}
	return s.detectLoop()
}
