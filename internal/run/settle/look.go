package settle

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/relay"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/goroutines"
)

// member is a component and what can be seen of it.
type member struct {
	name    string
	cluster *running.Cluster
	Inside                   // only Traffic, for a program
	outside *running.Outside // nil in this process
}

// view is the components at one moment.
type view []member

func (s *session) view() (v view) {
	for _, c := range s.clusters {
		for _, component := range c.List() {
			m := member{name: component.Name(), cluster: c}
			switch component := component.(type) {
			case Operator:
				m.Inside = component.Inspect()
			case running.Program:
				m.outside = ptr.To(component.Observe())
				m.Traffic = m.outside.Traffic
			default:
				continue
			}
			for _, q := range m.Queues {
				if s.holds[q] == nil {
					s.holds[q] = q.Hold()
				}
			}
			if s.written != nil && s.written[m.Traffic] == nil {
				s.written[m.Traffic] = newWriteCount(m.Traffic)
			}
			v = append(v, m)
		}
	}
	return v
}

func (v view) changes() (channels []<-chan struct{}) {
	for _, m := range v {
		channels = append(channels, m.Traffic.Activity().Next())
	}
	return channels
}

func (v view) activity() (total uint64) {
	for _, m := range v {
		count, _ := m.Traffic.Activity().Read()
		total += count
	}
	return total
}

func (v view) lastActive(notBefore time.Time) time.Time {
	for _, m := range v {
		if _, last := m.Traffic.Activity().Read(); last.After(notBefore) {
			notBefore = last
		}
	}
	return notBefore
}

// reason is what a look has found.
type reason struct {
	busy string // empty if nothing can move by itself
	// again is when another look is due, if that is known.
	again time.Duration
	// held describes events that a fault keeps back, and cutOff a request that one has swallowed.
	held, cutOff string
}

func (r reason) idle() bool { return r.busy == "" }

func (r reason) heldError() error {
	if r.held == "" {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrHeld, r.held)
}

// look tries the cheap checks first, since most looks end at one of those.
func (s *session) look(ctx context.Context, v view) (why reason, err error) {
	if len(v) == 0 {
		return why, nil
	}
	before := v.activity()
	// What changed between the view and the count is in a second view.
	v = s.view()
	for _, check := range []func(context.Context, view, *reason) error{
		s.checkRequests, s.checkQueues, s.checkWatches, s.checkPrograms, s.checkBacklogs, s.checkGoroutines,
		// Again, for what a goroutine has done meanwhile that nothing counts: a write
		// through a client that we do not see, an addition to a queue that we do not wrap,
		// or an event that a relay has only now passed on to its program.
		s.checkWatches, s.checkQueues, s.checkPrograms,
	} {
		if err := check(ctx, v, &why); err != nil || !why.idle() {
			return why, err
		}
	}
	if v.activity() != before {
		why.busy = "the operators keep working"
	}
	return why, nil
}

func (s *session) checkRequests(_ context.Context, v view, why *reason) error {
	for _, m := range v {
		for _, r := range m.Traffic.InFlight() {
			route := relay.RouteTo(r.Host)
			if fault := route.Obstacle(r.Spelled()); fault != "" && (r.Verb == "list" || r.Verb == "watch") {
				why.held = fmt.Sprintf("%s cannot %s because of %s", m.name, r, fault)
				continue
			}
			why.busy = fmt.Sprintf("%s is waiting for the answer to %s", m.name, r)
			if fault := route.Obstacle("everything"); fault != "" {
				why.cutOff = fault + " is in force"
			}
		}
	}
	return nil
}

func (s *session) checkQueues(_ context.Context, v view, why *reason) error {
	for _, m := range v {
		if m.Unready != nil {
			why.busy = m.Unready.Error()
			return nil
		}
		for _, q := range m.Queues {
			if why.busy = q.Busy(); !why.idle() {
				return nil
			}
		}
	}
	return nil
}

func (s *session) checkGoroutines(_ context.Context, v view, why *reason) error {
	var groups []*goroutines.Group
	refused := 0
	for _, m := range v {
		groups = append(groups, m.Goroutines...)
		refused += m.Traffic.Refused()
	}
	if len(groups) == 0 {
		return nil
	}
	runtime.Gosched() // the worker that woke us has yet to go to sleep
	for _, worker := range s.census.Busy(groups) {
		// An informer that is held, or whose kind is forbidden or gone, has nothing to see.
		if worker.Activity == goroutines.Reconnecting && (why.held != "" || refused > 0) {
			refused--
			continue
		}
		why.busy = worker.String()
	}
	return nil
}

// checkBacklogs finds the work that silence hides, such as a Job controller that batches its events for a second.
func (s *session) checkBacklogs(ctx context.Context, v view, why *reason) error {
	for _, c := range s.clusters {
		for _, component := range c.List(running.System) {
			reader, ok := component.(running.BacklogReader)
			if !ok {
				continue
			}
			backlog, err := reader.Backlog(ctx, c)
			if err != nil {
				return fmt.Errorf("looking for the work of %s: %w", component.Name(), err)
			}
			if backlog.What != "" && (backlog.Patience == 0 || time.Since(v.lastActive(time.Time{})) < backlog.Patience) {
				why.busy = backlog.What
				return nil
			}
		}
	}
	return nil
}
