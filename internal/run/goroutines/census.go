package goroutines

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/base/caller"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Worker is a goroutine that has work.
type Worker struct {
	ID       ID
	Activity Activity
	Function string // what it was started with
	// Parked is set if it waits for a channel, and so perhaps for a timer.
	Parked bool
	// Overdue is set for an informer that has been without a watch for longer than its first back-off.
	// Whether that one has work is for the caller to judge. Other overdue goroutines are no workers.
	Overdue bool
}

func (w Worker) String() string { return fmt.Sprintf("a goroutine (%s) %s", w.Function, w.Activity) }

// Census is what the goroutines of some groups were doing at one moment.
type Census struct {
	Workers []Worker
	// Queues counts their work queues that can delay a key.
	Queues int
}

// wait is the time that a goroutine has spent in an activity which counts as work only for a while.
type wait struct {
	activity  Activity
	since     time.Time
	sightings int
	overdue   bool
}

// memory is what is kept from one census to the next.
var memory = struct {
	sync.Mutex
	waits  map[ID]*wait
	owners map[ID]*Group // nil for a stranger
	// activities has those of the last dump, since most goroutines have not moved by the next.
	activities map[goroutine]Activity
}{waits: map[ID]*wait{}, owners: map[ID]*Group{}}

// Take returns the census of the groups, without the caller. progressed is when the operators
// last changed something: a goroutine's patience begins anew then, unless it has run out.
func Take(groups []*Group, progressed time.Time) Census {
	census, _ := take(groups, progressed)
	return census
}

// take also reports whether the stacks of all goroutines show them to be at rest. A goroutine that has
// outlasted its patience is not at rest, since the next goroutine with the same stack must be waited for anew.
func take(groups []*Group, progressed time.Time) (census Census, allIdle bool) {
	memory.Lock()
	defer memory.Unlock()
	l := look{all: dump(), labelled: sync.OnceValue(profile), progressed: progressed}
	waits := map[ID]*wait{}
	allIdle = true
	// Most goroutines of a large operator have twins, which need no second look if they have no work.
	idle, activities := map[goroutine]bool{}, make(map[goroutine]Activity, len(memory.activities))
	for _, g := range l.all {
		twin := goroutine{state: g.state, stack: g.stack}
		if idle[twin] {
			continue
		}
		activity, judged := memory.activities[twin]
		if !judged {
			activity = g.activity()
		}
		activities[twin] = activity
		isQueue := g.has(upstream.DelaysKeys, upstream.DelaysPriority)
		worker, has := l.workOf(g, activity, waits)
		if !has && !isQueue {
			idle[twin] = waits[g.id] == nil
			continue
		}
		owner, known := l.ownerOf(g)
		ours := slices.Contains(groups, owner) || !known && l.mayBelong(g, groups, has)
		allIdle = allIdle && !has
		if ours && has {
			census.Workers = append(census.Workers, worker)
		}
		if ours && isQueue {
			census.Queues++
		}
	}
	memory.waits, memory.activities = waits, activities
	maps.DeleteFunc(memory.owners, func(id ID, _ *Group) bool { return l.all[id].id == 0 })
	return census, allIdle && len(waits) == 0
}

// look is one dump, and what is found out about it.
type look struct {
	all        map[ID]goroutine
	labelled   func() []profiled
	progressed time.Time
}

// workOf reports whether a goroutine has work, and notes in waits how long it has been waiting.
func (l look) workOf(g goroutine, activity Activity, waits map[ID]*wait) (w Worker, hasWork bool) {
	if activity == "" {
		return w, false
	}
	w = Worker{ID: g.id, Activity: activity, Parked: g.is("select", "chan receive")}
	w.Function, _ = g.origin()
	switch {
	case hasAnyPrefix(w.Function, ofTests) || hasAnyPrefix(w.Function, carriers):
		return w, false
	case patience[activity] == 0:
		if earlier := memory.waits[g.id]; earlier != nil {
			waits[g.id] = earlier // a loop is awake now and then
		}
		return w, true
	case activity == Pausing && (hasAnyPrefix(w.Function, loops) || !l.startedForAnEvent(g)):
		return w, false
	}
	stay := memory.waits[g.id]
	if stay == nil || stay.activity != activity {
		stay = &wait{activity: activity, since: time.Now()}
	}
	waits[g.id] = stay
	stay.sightings++
	// A process that has been kept from the cores has not let the goroutine's timer fire either.
	stay.overdue = stay.overdue || stay.sightings > 3 && min(poll.Since(stay.since), poll.Since(l.progressed)) > patience[activity]
	w.Overdue = stay.overdue && !g.has(upstream.Requests)
	return w, !stay.overdue || activity == Reconnecting
}

// startedForAnEvent reports whether a goroutine descends from a controller's worker or an event handler, as far as its ancestors still run.
func (l look) startedForAnEvent(g goroutine) bool {
	for g.id != 0 {
		_, parent := g.origin()
		g = l.all[parent]
		function, _ := g.origin()
		if strings.HasPrefix(function, upstream.ControllerPackage+".") || g.has(upstream.InformerNotifies) {
			return true
		}
	}
	return false
}

// ownerOf follows a goroutine's parents to a member of a group, or to a test. The owner is unknown if a parent on the way has ended.
func (l look) ownerOf(g goroutine) (owner *Group, known bool) {
	if owner, known := memory.owners[g.id]; known {
		return owner, true
	}
	owner, known = l.trace(g)
	if known {
		memory.owners[g.id] = owner
	}
	return owner, known
}

func (l look) trace(g goroutine) (group *Group, traced bool) {
	known.Lock()
	defer known.Unlock()
	for g.id != 0 {
		function, parent := g.origin()
		switch {
		case known.byID[g.id] != nil:
			return known.byID[g.id], true
		case hasAnyPrefix(function, ofTests):
			return nil, true
		case hasAnyPrefix(function, carriers):
			return nil, false
		case known.byID[parent] != nil:
			return known.byID[parent], true
		}
		g = l.all[parent]
	}
	return nil, false
}

// mayBelong goes by the labels of all goroutines that were started with the same function.
// If none of them exists any more, a goroutine that has work counts as a member, so that Settle waits for it.
func (l look) mayBelong(g goroutine, groups []*Group, hasWork bool) bool {
	function, _ := g.origin()
	// A dump shows the wrapper that a go statement with arguments makes, and a profile does not.
	function, _, _ = strings.Cut(function, ".gowrap")
	var owners []*Group
	for _, p := range l.labelled() {
		if strings.Contains(p.stack, "\t"+function) && !slices.Contains(owners, p.group) {
			owners = append(owners, p.group)
		}
	}
	if len(owners) == 1 {
		memory.owners[g.id] = owners[0]
	}
	return hasWork && len(owners) == 0 || slices.ContainsFunc(owners, func(owner *Group) bool { return slices.Contains(groups, owner) })
}

// MayWake reports whether any goroutine of the process may come to run the user's code through a ticker, or through an answer from outside.
func MayWake() bool {
	memory.Lock()
	defer memory.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(dump())), goroutine.mayWake)
}

// mayWake is true for a goroutine that works for the user's code. It is also true for one that waits for a channel
// in that code, or in a loop of package wait that has been called from it, since a stack does not show whether a channel is a ticker's.
func (g goroutine) mayWake() bool {
	activity := g.activity()
	if origin, _ := g.origin(); hasAnyPrefix(origin, carriers) || activity == "" && !g.is("select", "chan receive") {
		return false
	}
	anyCaller := activity != "" && activity != Pausing
	for pair := range slices.Chunk(strings.Split(strings.TrimSpace(g.stack), "\n"), 2) {
		function := strings.TrimPrefix(pair[0], "created by ")
		file, _, _ := strings.Cut(pair[len(pair)-1], ".go:")
		switch {
		case isStandard(function):
		case strings.HasPrefix(function, "k8s.io/apimachinery/pkg/util/wait."):
			anyCaller = true
		case !caller.IsLibrary(function, file+".go"):
			return true
		case !anyCaller:
			return false
		}
	}
	return false
}
