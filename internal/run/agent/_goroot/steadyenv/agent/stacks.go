package agent

import (
	"cmp"
	"fmt"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"steadyenv/wire"
)

// libraries begin the names of the functions that are not the operator's own, besides those of the standard library.
var libraries = []string{
	"k8s.io/", "sigs.k8s.io/controller-runtime/", "golang.org/x/", "google.golang.org/", "go.opentelemetry.io/", "go.opencensus.io/",
	"go.uber.org/zap", "github.com/prometheus/client_golang/", "github.com/fsnotify/", "github.com/golang/glog",
}

// pauses begin the names of the functions that wait on behalf of their caller.
var pauses = []string{
	"runtime.", "time.", "k8s.io/utils/clock.", "k8s.io/apimachinery/pkg/util/wait.", "k8s.io/client-go/util/", "golang.org/x/time/",
}

// libraryWaits are the libraries' functions whose timer leads to work. Their other timers only keep things going.
var libraryWaits = map[string]wire.Kind{
	"k8s.io/client-go/rest.":                                         wire.Retrying,
	"k8s.io/client-go/tools/watch.":                                  wire.Retrying,
	"k8s.io/client-go/tools/record.":                                 wire.Retrying,
	"k8s.io/client-go/tools/events.(*eventBroadcasterImpl).attempt":  wire.Retrying,
	"k8s.io/client-go/tools/cache.WaitFor":                           wire.Syncing,
	"sigs.k8s.io/controller-runtime/pkg/internal/source.(*Kind":      wire.Syncing,
	"k8s.io/client-go/tools/cache.(*Reflector).Run":                  wire.Reconnecting,
	"k8s.io/client-go/tools/cache.(*Reflector).watch":                wire.Reconnecting,
	"k8s.io/client-go/tools/leaderelection.(*LeaderElector).acquire": wire.Campaigning,
}

// mainModule can have any name, also one that looks like a library's.
var mainModule = sync.OnceValue(func() string {
	info, _ := debug.ReadBuildInfo()
	return cmp.Or(info, &debug.BuildInfo{}).Main.Path
})

func begins(function string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(function, prefix) })
}

func isOwn(function string) bool {
	if begins(function, "main.", mainModule()+"/", mainModule()+".") {
		return true
	}
	host, _, found := strings.Cut(function, "/")
	return found && strings.Contains(host, ".") && !begins(function, libraries...)
}

// stack is what the frames of a goroutine say.
type stack struct {
	// function and source are those of the innermost call of the operator's own, and panicked is where a panic began.
	function, source, panicked string
	// place is the innermost call that is no pause, and timer is the kind of a wait for a timer there.
	place string
	timer wire.Kind
	// waits is the kind of a wait that needs no timer.
	waits wire.Kind
	// polls is set while apimachinery polls for a condition, and listens for a system call that waits for signals or file changes.
	polls, listens bool
}

type counters = [len(runtime.SteadyGoroutine{}.Stack)]uintptr

var stacks sync.Map // by their counters

func callers() *stack {
	var pcs counters
	runtime.Callers(3, pcs[:])
	return stackOf(pcs)
}

func stackOf(pcs counters) *stack {
	if known, found := stacks.Load(pcs); found {
		return known.(*stack)
	}
	const grpc = "google.golang.org/grpc."
	s, unwinding, reads, isUnsent := &stack{}, false, false, false
	frames := runtime.CallersFrames(slices.DeleteFunc(slices.Clone(pcs[:]), func(pc uintptr) bool { return pc == 0 }))
	for f, _ := frames.Next(); f.PC != 0; f, _ = frames.Next() {
		name, line := f.Function, fmt.Sprintf("%s:%d", f.File, f.Line)
		// A generated client says no more about a request than client-go does.
		if s.function == "" && isOwn(name) && !strings.Contains(name, "/clientset/") {
			s.function, s.source = name, line
		}
		if unwinding && s.panicked == "" && !begins(name, "runtime.", "internal/") {
			s.panicked = line
		}
		if s.place == "" && !begins(name, pauses...) {
			s.place, s.timer = fmt.Sprintf("%s at %s", path.Base(name), path.Base(line)), timerKind(name)
		}
		// A gRPC call that has no connection yet has sent nothing. Another goroutine makes that, or pauses between its attempts.
		isUnsent = isUnsent || begins(name, grpc+"(*pickerWrapper).pick", grpc+"(*ClientConn).waitForResolvedAddrs")
		if !isUnsent && begins(name, "net/http.(*Client).do", "net.(*Dialer).DialContext", grpc+"(*ClientConn).Invoke", grpc+"(*addrConn).createTransport") {
			s.waits = wire.Calling
		}
		unwinding = unwinding || name == "runtime.gopanic"
		reads = reads || name == "net.(*conn).Read" || strings.Contains(name, "http2") && strings.HasSuffix(name, "pipe).Read")
		s.polls = s.polls || s.place == "" && begins(name, "k8s.io/apimachinery/pkg/util/wait.Poll", "k8s.io/apimachinery/pkg/util/wait.Expo")
		s.listens = s.listens || name == "os/signal.loop" || strings.Contains(name, "fsnotify") && strings.HasSuffix(name, ".readEvents")
	}
	if reads && s.function != "" {
		s.waits = cmp.Or(s.waits, wire.Reading)
	}
	if s.polls { // whichever library it is, it has something to do once its condition holds
		s.timer = cmp.Or(s.timer, wire.Retrying)
	}
	stacks.Store(pcs, s)
	return s
}

func timerKind(function string) wire.Kind {
	if isOwn(function) {
		return wire.Sleeping
	}
	for prefix, kind := range libraryWaits {
		if begins(function, prefix) {
			return kind
		}
	}
	return ""
}
