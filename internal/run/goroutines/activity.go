package goroutines

import (
	"time"

	"github.com/steadyenv/steadyenv/internal/api/upstream"
)

// Activity is why a goroutine counts as having work.
type Activity string

// The activities that are known to be work, for however long they last.
const (
	Running    Activity = "is running"
	Requesting Activity = "is waiting for the API server"
	Handling   Activity = "is handling an event"
	Syncing    Activity = "is waiting for a cache to sync"
	Recording  Activity = "is about to send an event again"
)

// The activities that may be work, or may go on for ever.
const (
	Reconnecting Activity = "is an informer that has no watch"
	Calling      Activity = "is waiting for another service's answer"
	Reading      Activity = "is waiting for a connection or a process"
	InSystemCall Activity = "is in a system call"
	Sleeping     Activity = "is sleeping"
	Pausing      Activity = "was started by a reconcile or a handler, and has not ended"
)

// patience is how long each activity that may go on for ever counts as work.
var patience = map[Activity]time.Duration{
	Reconnecting: 2 * time.Second, // an informer's first back-off is at most 1.6 s
	Calling:      10 * time.Second,
	Reading:      time.Second,
	InSystemCall: 250 * time.Millisecond,
	Sleeping:     time.Second,
	Pausing:      time.Second,
}

// parked has the states in which a goroutine stays until another one, a timer or the network wakes it.
var parked = []string{"select", "chan receive", "chan send", "IO wait", "sleep", "sync.Cond.Wait", "sync.WaitGroup.Wait", "coroutine"}

// activity returns "" for a goroutine that has no work. It returns Pausing whoever has started the goroutine.
func (g goroutine) activity() Activity {
	if g.has("client-go/tools/") {
		switch {
		case g.has("tools/leaderelection."):
			return ""
		case g.has(upstream.InformerRuns) && !g.has(upstream.InformerWatches):
			return Reconnecting
		case g.has(".OnAdd(", ".OnUpdate(", ".OnDelete("):
			return Handling
		}
	}
	switch {
	case !g.is(parked...) && !g.is("syscall"):
		return Running
	case g.has(upstream.WaitsForCache):
		return Syncing
	case g.has(upstream.Requests):
		return Requesting
	case g.has("controller-runtime/pkg/") && g.has(".Generic(", ".Reconcile("):
		return Handling
	case g.has(upstream.SendsEvent, upstream.SendsOldEvent):
		return Recording
	case g.has("net/http.(*Client).", "net.(*Dialer).", "grpc.(*ClientConn).Invoke", "database/sql.(*", "os/exec.(*Cmd).Run"):
		return Calling
	case g.has("net.(*conn).Read", "os.(*Process).Wait", "http2.(*pipe).Read", "http2pipe).Read") && !g.has(upstream.ReadsWatch):
		return Reading
	case g.is("syscall") && !g.has("Kevent(", "GetQueuedCompletionStatus("): // the ways in which file watchers wait on macOS and Windows
		return InSystemCall
	case g.is("sleep"):
		return Sleeping
	case g.is("select", "chan receive") && !g.has(upstream.ReadsWatch):
		return Pausing
	}
	return ""
}

const module = "github.com/steadyenv/steadyenv/"

var (
	// ofTests are the functions that test frameworks start goroutines with.
	ofTests = []string{"testing.", "main.main", "github.com/onsi/"}
	// carriers move requests for others. They are shared, and inherit the label of whoever needed them first.
	carriers = []string{
		"net/http.", "net/http/", "golang.org/x/net/http2.", "google.golang.org/grpc", "go.etcd.io/", "database/sql.", "runtime.", "runtime/", "os/",
		module + "internal/api/", module + "internal/control/", module + "internal/host/",
	}
	// loops are the libraries whose goroutines wait on channels for as long as they live.
	loops = []string{"k8s.io/", "sigs.k8s.io/controller-runtime/", "context.", module + "internal/"}
)
