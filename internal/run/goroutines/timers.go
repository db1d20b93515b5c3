package goroutines

import (
	"go/version"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"
)

// No stack shows a time.AfterFunc, or how long a select will wait. So this file reads the runtime's heaps of
// timers, of which each processor has one. It never writes to them. The types mirror those in runtime/time.go.
type (
	runtimeTimer struct {
		_            uintptr
		_, state     uint8
		_            [2]bool
		_            [2]uint32
		when, period time.Duration
		fire         *uintptr // a function value points to the address of its code
		_            unsafe.Pointer
		arg          *uintptr // for a time.AfterFunc, its function
		_            uintptr
		heap         *timerHeap
	}
	timerHeap struct {
		lock    uintptr
		entries []struct {
			timer *runtimeTimer
			_     int64
		}
	}
	exportedTimer struct {
		_ unsafe.Pointer
		_ bool
		runtimeTimer
	}
)

const (
	heapLocked = 1 // in a heap's lock
	abandoned  = 4 // in the state of a timer that has been stopped, or that nobody waits for
)

// knowsTimers is true for the versions of Go whose source has been compared with these types. Earlier versions have no metric of the goroutines that can run.
var knowsTimers = slices.Contains([]string{"go1.26", "go1.27"}, version.Lang(strings.Fields(runtime.Version())[0]))

// housekeeping begins the names of the timers' functions that only end or check a connection, or watch over the tests.
var housekeeping = []string{
	"runtime.netpoll", "runtime.(*scavengerState).", "net/http.", "net/http/internal/", "golang.org/x/net/http2.", "google.golang.org/grpc",
	"testing.", module + "internal/base/poll.", module + "internal/report/",
}

// pendingTimer is a timer that will fire. function is what it calls.
type pendingTimer struct {
	when, period time.Duration
	function     uintptr
}

// StaysAsleep reports whether it is known that no other goroutine of the process can run, and that no timer fires within d.
// Of the tickers, it counts only those whose period is at most fastTicker.
func StaysAsleep(d, fastTicker time.Duration) bool {
	if !knowsTimers {
		return false
	}
	heaps := knownHeaps()
	if heaps == nil {
		for range runtime.GOMAXPROCS(0) {
			go seekHeaps()
		}
		return false
	}
	inAnHour, afterFunc := specimen()
	now := inAnHour.when - time.Hour
	wakes := func(t pendingTimer) bool {
		return t.when-now <= d && t.period <= fastTicker && !hasAnyPrefix(runtime.FuncForPC(t.function).Name(), housekeeping)
	}
	// A retry is by turns a timer and a goroutine that runs. It could escape both reads and the look between them only by taking under a millisecond.
	for range 3 {
		began := time.Now()
		before, whole := readTimers(heaps, afterFunc)
		if !schedulerIsQuiet() {
			break
		}
		after, alsoWhole := readTimers(heaps, afterFunc)
		if whole && alsoWhole && time.Since(began) < time.Millisecond && slices.Equal(before, after) {
			return !slices.ContainsFunc(after, wakes)
		}
	}
	return false
}

// specimen returns a copy of a timer that was set for an hour, and the function with which the runtime fires a time.AfterFunc.
//
//go:norace
func specimen() (t runtimeTimer, afterFunc uintptr) {
	timer := time.AfterFunc(time.Hour, func() {})
	defer timer.Stop()
	t = (*exportedTimer)(unsafe.Pointer(timer)).runtimeTimer
	return t, *t.fire
}

// readTimers returns the pending timers. whole is false if a heap was being changed.
// It passes none of the runtime's memory to another function, whose reads the race detector would report.
//
//go:norace
func readTimers(heaps []*timerHeap, afterFunc uintptr) (timers []pendingTimer, whole bool) {
	whole = true
	for _, heap := range heaps {
		// The length is read before the array, which only ever grows.
		for i := 0; whole && i < len(heap.entries); i++ {
			t := unsafe.Slice(unsafe.SliceData(heap.entries), i+1)[i].timer
			if whole = t != nil && heap.lock&heapLocked == 0; !whole || t.when <= 0 || t.state&abandoned != 0 {
				continue
			}
			function := *t.fire
			if function == afterFunc && t.arg != nil {
				function = *t.arg
			}
			timers = append(timers, pendingTimer{t.when, t.period, function})
		}
	}
	return timers, whole
}

var found struct {
	sync.Mutex
	processors int
	heaps      []*timerHeap
}

// knownHeaps notes the heap of the caller's processor, which is where a new timer goes. It returns all heaps, or nil if some have yet to be met.
func knownHeaps() []*timerHeap {
	found.Lock()
	defer found.Unlock()
	if n := runtime.GOMAXPROCS(0); n != found.processors {
		found.processors, found.heaps = n, nil
	}
	if t, _ := specimen(); !slices.Contains(found.heaps, t.heap) {
		found.heaps = append(found.heaps, t.heap)
	}
	if len(found.heaps) != found.processors {
		return nil
	}
	return found.heaps
}

// seekHeaps keeps a processor busy for a moment, so that the other goroutines that call it run on the other processors.
func seekHeaps() {
	for began := time.Now(); knownHeaps() == nil && time.Since(began) < 20*time.Millisecond; {
		runtime.Gosched()
	}
}
