package agent

import (
	"cmp"
	"runtime"
	"time"

	"steadyenv/wire"
)

// parked begin the states in which a goroutine stays until another one, a timer or the network wakes it.
var parked = []string{"chan ", "select", "sleep", "sync.", "IO wait", "coroutine"}

// These are filled anew by each look.
var goroutines, timers = []runtime.SteadyGoroutine{}, []runtime.SteadyTimer{}

// capture reports whether it has filled goroutines and timers, which it does only if no goroutine can run.
func (a *agent) capture() bool {
	for {
		waiting, pending, running := 0, 0, true
		goroutines, timers = goroutines[:cap(goroutines)], timers[:cap(timers)]
		runtime.SteadyStopped(func(runnable bool) {
			if running = runnable || a.unanswered.Load() > 0; !running {
				waiting, pending = runtime.SteadyGoroutines(goroutines), runtime.SteadyTimers(timers)
			}
		})
		if waiting <= len(goroutines) && pending <= len(timers) {
			goroutines, timers = goroutines[:waiting], timers[:pending]
			return !running
		}
		goroutines, timers = make([]runtime.SteadyGoroutine, 2*waiting), make([]runtime.SteadyTimer, 2*pending)
	}
}

func (a *agent) look() wire.Report {
	runtime.Gosched() // what an order has woken is often done at once
	changes := a.changes.Load()
	captured := a.capture()
	a.mu.Lock()
	defer a.mu.Unlock()
	if !captured || a.changes.Load() != changes {
		return wire.Report{Running: true}
	}
	report, calling, timed := wire.Report{Calls: map[string]int{}}, map[uint64]bool{}, map[uint64]runtime.SteadyTimer{}
	for _, w := range a.active {
		report.Reconciling = w.controller + " is reconciling " + w.item.Key
	}
	for c := range a.calls {
		report.Calls[c.id], calling[c.waiter] = c.read, true
	}
	for _, t := range timers {
		if t.In <= 0 {
			return wire.Report{Running: true}
		}
		if earlier, found := timed[t.Waiter]; !found || t.When < earlier.When {
			timed[t.Waiter] = t
		}
		if s := stackOf(counters{t.Func + 1}); t.Func != 0 && s.timer == wire.Sleeping {
			report.Waits = append(report.Waits, wire.Wait{Kind: s.timer, Place: s.place, When: t.When, In: time.Duration(t.In)})
		}
	}
	firstSeen := make(map[uint64]uint64, len(goroutines))
	defer func() { a.firstSeen = firstSeen }()
	for _, g := range goroutines {
		firstSeen[g.ID] = a.reconcileOf(g.ID, g.Parent)
		// apimachinery's older polls start a goroutine that waits for the timer in their place.
		if t, hasTimer := timed[g.ID]; hasTimer && stackOf(g.Stack).place == "" {
			timed[g.Parent] = t
			delete(timed, g.ID)
		}
	}
	for _, g := range goroutines {
		s := stackOf(g.Stack)
		w := wire.Wait{Kind: s.waits, Goroutine: g.ID, Place: s.place, Reconcile: a.reconcileOf(g.ID, g.Parent)}
		t, hasTimer := timed[g.ID]
		switch {
		case s.listens && g.State == "syscall":
			continue
		case g.State == "syscall" || g.State == "semacquire": // the runtime's own locks are such semaphores
			w.Kind = wire.Calling
		case !begins(g.State, parked...):
			return wire.Report{Running: true}
		case calling[g.ID]:
			continue
		case w.Kind != "":
			w.Place = cmp.Or(s.source, s.place)
		case hasTimer && s.timer == wire.Sleeping && t.Period > 0 && !s.polls:
			w.Kind, w.When, w.In = wire.Ticking, t.When, time.Duration(t.In)
		case hasTimer && a.workers[g.ID] != nil:
			w.Kind, w.When, w.In = cmp.Or(s.timer, wire.Sleeping), t.When, time.Duration(t.In)
		case hasTimer:
			w.Kind, w.When, w.In = s.timer, t.When, time.Duration(t.In)
		}
		if w.Kind != "" {
			report.Waits = append(report.Waits, w)
		}
	}
	return report
}
