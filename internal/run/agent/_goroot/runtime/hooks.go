package runtime

import (
	"internal/abi"
	"internal/runtime/atomic"
)

// steadyWall and steadyMono are how far the two clocks are ahead, in nanoseconds.
var steadyWall, steadyMono atomic.Int64

func steadyNow() (sec int64, nsec int32, mono int64) {
	sec, nsec, _ = time_now()
	ahead := int64(nsec) + steadyWall.Load()
	return sec + ahead/1e9, int32(ahead % 1e9), nanotime()
}

// SteadySetLeads sets how far the clocks are ahead. mono must never decrease.
func SteadySetLeads(wall, mono int64) {
	forcegcperiod = 1 << 62 // otherwise each jump would start a collection
	steadyWall.Store(wall)
	steadyMono.Store(mono)
}

// SteadyCaller returns the id of the calling goroutine, and that of the one that has started it.
func SteadyCaller() (id, parent uint64) { return getg().goid, getg().parentGoid }

// SteadyGoroutine is a goroutine that waits. The last entry of its stack is the go statement that has started it.
type SteadyGoroutine struct {
	ID, Parent uint64
	State      string
	Stack      [40]uintptr
}

// SteadyTimer is a pending timer, for which a goroutine waits or which calls a function.
type SteadyTimer struct {
	When, In, Period int64
	Waiter           uint64
	Func             uintptr
}

// SteadyStopped calls f, which must not block, while no other goroutine runs. It tells f whether one of them could.
func SteadyStopped(f func(runnable bool)) {
	me, runnable := getg(), false
	stopped := stopTheWorld(stwAllGoroutinesStack)
	forEachGRace(func(gp *g) {
		switch readgstatus(gp) &^ _Gscan {
		case _Grunnable, _Grunning, _Gpreempted, _Gcopystack:
			runnable = runnable || gp != me && !isSystemGoroutine(gp, false)
		}
	})
	f(runnable)
	startTheWorld(stopped)
	wakeNetPoller(0) // it may be waiting for a timer that f has brought closer
}

// SteadyGoroutines is for the function of SteadyStopped. It fills all, and returns how many entries it would need.
func SteadyGoroutines(all []SteadyGoroutine) (n int) {
	me := getg()
	systemstack(func() {
		forEachGRace(func(gp *g) {
			status := readgstatus(gp) &^ _Gscan
			if gp == me || status != _Gwaiting && status != _Gsyscall || isSystemGoroutine(gp, false) {
				return
			}
			if n++; n > len(all) {
				return
			}
			out := &all[n-1]
			*out = SteadyGoroutine{ID: gp.goid, Parent: gp.parentGoid, State: "syscall"}
			if status == _Gwaiting {
				out.State = gp.waitreason.String()
			}
			out.Stack[gcallers(gp, 0, out.Stack[:len(out.Stack)-1])] = gp.gopc
		})
	})
	return n
}

// SteadyTimers is SteadyGoroutines for timers.
func SteadyTimers(all []SteadyTimer) (n int) {
	now := nanotime()
	for _, pp := range allp {
		for _, entry := range pp.timers.heap {
			t := entry.timer
			if t.state&timerZombie != 0 || t.when == 0 {
				continue
			}
			if n++; n > len(all) {
				continue
			}
			out, arg := &all[n-1], efaceOf(&t.arg)
			*out = SteadyTimer{When: t.when, In: t.when - now, Period: t.period}
			switch given := t.arg.(type) {
			case *g:
				out.Waiter = given.goid
			case func():
				out.Func = abi.FuncPCABIInternal(given)
			default:
				if given != nil && arg._type.Kind() == abi.Chan && (*hchan)(arg.data).recvq.first != nil {
					out.Waiter = (*hchan)(arg.data).recvq.first.g.goid
				}
			}
		}
	}
	return n
}
