package goroutines

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/steadyenv/steadyenv/internal/api/upstream"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// Activity is why a goroutine counts as having work.
type Activity string

// The values of [Activity].
const (
	Running      Activity = "is running"
	Requesting   Activity = "is waiting for the API server"
	Handling     Activity = "is handling an event"
	Reconnecting Activity = "is an informer that has no watch"
)

// Worker is a goroutine that has work.
type Worker struct {
	Activity Activity
	Function string // what it was started with
}

func (w Worker) String() string { return fmt.Sprintf("a goroutine (%s) %s", w.Function, w.Activity) }

// goroutine is one record of a stack dump.
type goroutine struct {
	id    id
	state string
	stack string
}

// parse reads a record that begins like "goroutine 7 [chan receive, 2 minutes]:".
func parse(record string) goroutine {
	header, stack, _ := strings.Cut(record, "\n")
	number, rest, _ := strings.Cut(strings.TrimPrefix(header, "goroutine "), " ")
	n, _ := strconv.ParseUint(number, 10, 64) // 0 is no goroutine's
	_, state, _ := strings.Cut(rest, "[")
	return goroutine{id(n), state, stack}
}

// origin returns the function that the goroutine was started with, and its parent.
func (g goroutine) origin() (function string, parent id) {
	frames, creation, _ := strings.Cut(g.stack, "\ncreated by ")
	creation, _, _ = strings.Cut(creation, "\n")
	_, number, _ := strings.Cut(creation, " in goroutine ")
	n, _ := strconv.ParseUint(number, 10, 64) // the runtime's own have no parent
	for line := range strings.Lines(frames) {
		if i := strings.LastIndexByte(line, '('); i > 0 && line[0] != '\t' && !strings.HasPrefix(line, "runtime.goexit") {
			function = line[:i]
		}
	}
	return function, id(n)
}

// waiting has the states in which a goroutine stays until another one, a timer or the network wakes it.
var waiting = []string{"select", "chan receive", "chan send", "IO wait", "sleep", "sync.Cond.Wait", "sync.WaitGroup.Wait", "coroutine"}

// activity returns "" for a goroutine that has no work.
func (g goroutine) activity() Activity {
	has := func(parts ...string) bool { return containsAny(g.stack, parts) }
	if has("client-go/tools/") {
		switch {
		case has("tools/leaderelection."):
			return ""
		case has(upstream.InformerRuns) && !has(upstream.InformerWatches):
			return Reconnecting
		case has(".OnAdd(", ".OnUpdate(", ".OnDelete("):
			return Handling
		}
	}
	switch {
	case !hasAnyPrefix(g.state, waiting) && !has("os.(*Process).Wait("):
		return Running
	case has(upstream.Requests):
		return Requesting
	case has("controller-runtime/pkg/") && has(".Generic(", ".Reconcile("):
		return Handling
	}
	return ""
}

const module = "github.com/steadyenv/steadyenv/"

var (
	// ofTests are the functions that test frameworks start goroutines with.
	ofTests = []string{"testing.", "main.main", "github.com/onsi/"}
	// carriers move requests for others. They are shared, and inherit the label of whoever needed them first.
	carriers = []string{
		"net/http.", "golang.org/x/net/http2.", "google.golang.org/grpc", "go.etcd.io/", "runtime.", "runtime/", "os/",
		module + "internal/api/", module + "internal/control/", module + "internal/host/", module + "fault.",
	}
)

var dumps = sync.Pool{New: func() any { return ptr.To(make([]byte, 256<<10)) }}

func dump() (all []goroutine) {
	buffer := dumps.Get().(*[]byte)
	defer dumps.Put(buffer)
	n := runtime.Stack(*buffer, true)
	for ; n == len(*buffer); n = runtime.Stack(*buffer, true) {
		*buffer = make([]byte, 2*n)
	}
	for record := range strings.SplitSeq(string((*buffer)[:n]), "\n\n") {
		all = append(all, parse(record))
	}
	return all
}

// Census finds the goroutines that have work, and remembers between its
// looks which goroutines are strangers. Its zero value is ready.
type Census struct{ strangers sets.Set[id] }

// Busy returns the members of the groups that have work at this moment, besides the caller.
func (c *Census) Busy(groups []*Group) (workers []Worker) {
	if c.strangers == nil {
		c.strangers = sets.Set[id]{}
	}
	all := dump()
	labelled := sync.OnceValue(profile)
	for _, g := range all[1:] {
		activity := g.activity()
		if activity == "" || c.strangers.Has(g.id) {
			continue
		}
		function, _ := g.origin()
		if hasAnyPrefix(function, ofTests) || hasAnyPrefix(function, carriers) {
			continue
		}
		group, traced := trace(g, all)
		if traced && slices.Contains(groups, group) || !traced && mayBelong(function, groups, labelled()) {
			workers = append(workers, Worker{activity, function})
		} else {
			c.strangers.Insert(g.id)
		}
	}
	return workers
}

// trace follows a goroutine's parents to a member of a group, or to a test. It fails at one that has ended.
func trace(g goroutine, all []goroutine) (group *Group, traced bool) {
	known.Lock()
	defer known.Unlock()
	for {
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
		i := slices.IndexFunc(all, func(other goroutine) bool { return other.id == parent })
		if i < 0 {
			return nil, false
		}
		g = all[i]
	}
}

// mayBelong errs on the side of waiting. It denies only if goroutines that were
// started with the function still exist, and none of them has one of the groups' labels.
func mayBelong(function string, groups []*Group, labelled []profiled) bool {
	// A dump shows the wrapper that a go statement with arguments makes, and a profile does not.
	function, _, _ = strings.Cut(function, ".gowrap")
	exists := false
	for _, p := range labelled {
		if strings.Contains(p.stack, "\t"+function) {
			if exists = true; slices.Contains(groups, p.group) {
				return true
			}
		}
	}
	return !exists
}
