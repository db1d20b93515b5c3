package settle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/run/agent"
	"github.com/steadyenv/steadyenv/internal/run/agent/wire"
)

// pause is a timer in a binary with the agent that has to fire before the binary is idle.
type pause struct {
	agent.Timer
	member
}

// A reconcile that makes pausesOfAPoll pauses, with no refused dial between them, is polling.
const pausesOfAPoll = 20

// pauseCount has how many pauses of reconciles have been skipped since the fence's count of refusals last changed.
type pauseCount struct{ skipped, refusals int }

// checkAgents looks into each binary that has the agent. A pause leaves the look idle, and is skipped once all else is.
func (s *session) checkAgents(ctx context.Context, v view, why *reason) error {
	// A look brings a binary's clock up to date. A leader has to renew its lease before its rivals see the time that has passed.
	agents := v.agents()
	slices.SortStableFunc(agents, func(a, b member) int {
		return len(a.Agent.Timers(wire.Campaigning)) - len(b.Agent.Timers(wire.Campaigning))
	})
	for _, m := range agents {
		sight, err := m.Agent.Look(ctx)
		if err != nil {
			sight.Busy = "its agent does not answer: " + err.Error()
		}
		if sight.Busy == "" {
			if sight.Busy, err = s.weighTimers(ctx, m, sight, why); err != nil {
				return err
			}
		}
		if sight.Busy != "" {
			why.busy = fmt.Sprintf("%s is at work: %s", m, sight.Busy)
			return nil
		}
	}
	return nil
}

// weighTimers finds the pauses of a binary in which no goroutine can run. It returns the work that no pause will end, or "".
func (s *session) weighTimers(ctx context.Context, m member, sight agent.Sight, why *reason) (busy string, err error) {
	informers := s.judgeInformers(ctx, view{m})
	if informers.failure != nil {
		return "", informers.failure
	}
	// An informer whose watch had ended before the look, and that was neither running nor waiting then, has been stopped.
	mayRetry := func(t agent.Timer) bool { return t.Kind == wire.Reconnecting || t.Kind == wire.Retrying }
	isStopped := !informers.isSure && informers.latest.Before(sight.Began) && !slices.ContainsFunc(sight.Timers, mayRetry)
	if why.held != "" || isStopped {
		informers.returning = ""
	}
	starved := why.held != "" || informers.hopeless > 0 && informers.returning == ""
	busy, why.cutOff = cmp.Or(sight.Reconciling, informers.returning), why.held
	if sight.Refusals > s.pauses.refusals {
		s.pauses = pauseCount{refusals: sight.Refusals}
	}
	var pauses []pause
	for _, t := range sight.Timers {
		switch {
		case t.Kind == wire.Syncing && starved && t.Reconcile != 0 && informers.allowedDenial != nil:
			return "", fmt.Errorf("%w; %s", informers.allowedDenial, sight.Reconciling)
		case t.Hangs() && why.held == "" && !s.skipping:
			return "", fmt.Errorf("in %s, %s, and hangs since the fence has refused a dial; it needs a stand-in in Hosts, or a deadline", m, sight.Reconciling)
		case t.Kind == wire.Syncing && starved, t.Kind == wire.Reconnecting && informers.returning == "":
		case t.Kind == wire.Campaigning && s.hasRival(m):
		case t.Reconcile != 0 && t.Kind != wire.Syncing && s.pauses.skipped >= pausesOfAPoll && s.MayPoll != nil && s.MayPoll():
			busy = informers.returning
		case t.Short:
			pauses = append(pauses, pause{t, m})
		case t.Kind == wire.Syncing:
			busy = cmp.Or(busy, t.String())
		case t.Reconcile != 0 && s.skipping:
			busy = informers.returning // a FastForward fires this timer in its turn
		case t.Reconcile != 0 && why.held == "":
			pauses = append(pauses, pause{t, m})
		}
	}
	if len(pauses) > 0 {
		busy = ""
	}
	why.pauses = append(why.pauses, pauses...)
	if busy == "" {
		why.cutOff = ""
	}
	return busy, nil
}

// hasRival reports whether another operator takes part in one of m's elections. Without one, the lease is that of a process that has ended.
func (s *session) hasRival(m member) bool {
	leases := m.component.KeysLeftAlone()
	isShared := func(key store.Key) bool { return key.Object().Resource != "namespaces" && slices.Contains(leases, key) }
	return slices.ContainsFunc(s.view(), func(other member) bool {
		return other.Tap != m.Tap && other.cluster == m.cluster && slices.ContainsFunc(other.component.KeysLeftAlone(), isShared)
	})
}

// skipPause ends the earliest pause, and reports whether there was one. A reconcile's long sleep moves the clusters' clocks.
func (s *session) skipPause(v view, why reason) (bool, error) {
	if len(why.pauses) == 0 {
		for _, m := range v.agents() {
			m.Agent.Rested()
		}
		return false, nil
	}
	p := slices.MinFunc(why.pauses, func(a, b pause) int { return cmp.Compare(a.In, b.In) })
	if p.Reconcile != 0 {
		s.pauses.skipped++
	}
	if p.Short {
		p.Agent.Hasten(p.In)
	} else if err := p.cluster.Clock().CheckSkip(p.In); err != nil {
		return false, fmt.Errorf("in %s, %s: %w", p.member, p.Timer, err)
	} else {
		s.skip(p.In)
	}
	return true, nil
}

// agentTimers returns the timers of the binaries' own code. Each fires by itself once the clock has reached it, so that is only recorded.
func (v view) agentTimers() (timers []timer) {
	for _, m := range v.agents() {
		for _, t := range m.Agent.Timers(wire.Sleeping, wire.Ticking) {
			id := timerID{delayedKey{key: [2]any{m.Agent, t.When}}, 0}
			mark := func() {
				m.Tap.Mark(history.TimerFired, fmt.Sprintf("%s, set for %s", t.Place, t.Delay.Round(time.Millisecond)))
			}
			timers = append(timers, timer{id: id, left: m.cluster.Clock().Until(t.Due), delay: t.Delay, fire: mark, coarse: true})
		}
	}
	return timers
}

// agents returns the binaries that run with the agent.
func (v view) agents() view {
	return slices.DeleteFunc(slices.Clone(v), func(m member) bool { return m.Agent == nil })
}
