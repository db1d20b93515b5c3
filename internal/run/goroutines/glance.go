package goroutines

import (
	"go/token"
	"hash/maphash"
	"runtime"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/utils/ptr"
)

// Many is the number of goroutines from which a dump costs as much as a request, so that [Glance] is worth its while for a single census.
const Many = 500

// resting has the stacks that were seen when a census found no work in the whole process.
type resting struct {
	groups []*Group
	// stacks has the most goroutines that have been at rest in each.
	stacks stackCounts
	queues int
}

// Glance is [Take] at a fraction of the cost, where it can be. It dumps nothing if no goroutine
// can run, and each has a stack in which an earlier census has found one at rest.
func Glance(groups []*Group, progressed time.Time) Census {
	if readScheduler()[0].Value.Kind() != metrics.KindUint64 { // before Go 1.26
		return Take(groups, progressed)
	}
	known := groups[0].resting.Load()
	if known == nil || !slices.Equal(known.groups, groups) {
		known = &resting{}
	}
	quiet := schedulerIsQuiet()
	if !quiet && known.stacks != nil {
		return Take(groups, progressed)
	}
	before := countStacks()
	if quiet && before.within(known.stacks) && schedulerIsQuiet() {
		return Census{Queues: known.queues}
	}
	census, allIdle := take(groups, progressed)
	if allIdle {
		// Only a stack that was there before and after the dump is one that the dump has judged.
		learnt := stackCounts{}
		for stack, after := range countStacks() {
			learnt[stack] = min(after, before[stack])
		}
		for stack, n := range known.stacks {
			learnt[stack] = max(learnt[stack], n)
		}
		groups[0].resting.Store(&resting{groups, learnt, census.Queues})
	}
	return census
}

// stackCounts has the number of goroutines for each hash of a stack.
type stackCounts map[uint64]int

func (c stackCounts) within(limits stackCounts) bool {
	for stack, n := range c {
		if n > limits[stack] {
			return false
		}
	}
	return true
}

var (
	seed     = maphash.MakeSeed()
	profiles = sync.Pool{New: func() any { return ptr.To([]runtime.StackRecord{}) }}
)

// countStacks counts the goroutines by their stacks, without the carriers and the caller, which comes first in a profile.
func countStacks() stackCounts {
	records := profiles.Get().(*[]runtime.StackRecord)
	defer profiles.Put(records)
	n, fits := runtime.GoroutineProfile(*records)
	for ; !fits; n, fits = runtime.GoroutineProfile(*records) {
		*records = make([]runtime.StackRecord, n+n/4)
	}
	counts := stackCounts{}
	for i := 1; i < n; i++ {
		record := &(*records)[i]
		if hash := maphash.Comparable(seed, record.Stack0); counts[hash] > 0 || !isCarrier(record.Stack()) {
			counts[hash]++
		}
	}
	return counts
}

// isCarrier reports whether a whole stack begins with a function of one of the [carriers]
// that is not exported. An exported function could have been started by an operator's own go statement.
func isCarrier(stack []uintptr) bool {
	function := func(fromRoot int) string { return runtime.FuncForPC(stack[len(stack)-1-fromRoot] - 1).Name() }
	if len(stack) < 2 || function(0) != "runtime.goexit" {
		return false
	}
	root := function(1)
	return hasAnyPrefix(root, carriers) && !token.IsExported(root[strings.LastIndexByte(root, '.')+1:])
}

func readScheduler() []metrics.Sample {
	samples := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/goroutines/running:goroutines"}}
	metrics.Read(samples)
	return samples
}

// schedulerIsQuiet reports whether only the caller can run. A goroutine that has been
// woken keeps the stack in which it slept, so a profile does not show that.
func schedulerIsQuiet() bool {
	// A thread that is looking for work counts as running for some microseconds.
	const looks, yieldEvery = 200, 40
	samples := readScheduler()
	for i := range looks {
		if i%yieldEvery == yieldEvery-1 {
			time.Sleep(time.Microsecond) // it may be waiting for this core
		}
		metrics.Read(samples)
		if samples[0].Value.Uint64() == 0 && samples[1].Value.Uint64() <= 1 {
			return true
		}
	}
	return false
}
