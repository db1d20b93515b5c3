// Package replica runs one controller-runtime manager, with the hooks that
// show when it is ready, what it is doing, and where it has panicked.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/harness"
	"github.com/steadyenv/steadyenv/internal/base/locked"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/run/goroutines"
	"github.com/steadyenv/steadyenv/internal/run/journal"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// StopLimit is how long a manager gets to end. Its own grace period is 30 s.
const StopLimit = 40 * time.Second

// ErrExited is the cause when a manager ends by itself.
var ErrExited = errors.New("the manager exited")

// Config is what a replica needs of its operator.
type Config struct {
	Name    string // for messages
	Index   int
	Several bool // the operator has other replicas
	Setup   func(context.Context, manager.Manager) error
	Options func(*manager.Options)
	// Lease names the election in kube-system, unless Options names another.
	Lease string
	// Patience is how long a watched kind may be missing before that fails the start.
	Patience time.Duration

	Cluster  *running.Cluster
	Owner    webhooks.Owner
	REST     *rest.Config
	Tap      *tap.Tap
	Journal  *journal.Journal
	Failures catch.Reporter
	// Progress is sent when the replica has one thing less to wait for.
	Progress poll.Signal
	// Exited, if set, is called in place of reporting a manager that has ended by itself after its start.
	Exited func(error)
	// Unreadable is given the error of an informer that could not take in the server's answer.
	Unreadable func(error)
}

// Replica is one manager, from its making to its end.
type Replica struct {
	cfg        Config
	life       context.Context
	cancel     context.CancelFunc
	server     *webhookServer
	link       *tap.Link
	killed     atomic.Bool
	events     *lru.Cache           // the names of the latest events that it has created
	called     locked.Value[string] // the address that LastCalled returns
	usesClock  atomic.Bool
	kinds      *kinds // set when the manager makes its cache
	goroutines *goroutines.Group
	clock      func() clock.WithTickerAndDelayedExecution
	setUp      chan struct{} // closed when Setup has returned
	exited     chan struct{}

	// confirmed is set, within an Update of status, once its start has been reported as a success.
	confirmed atomic.Bool
	lease     locked.Value[types.NamespacedName]
	start     locked.Value[func(context.Context) error] // called in place of the manager's own Start
	starts    locked.List[start]
	queues    locked.List[*queues.Tracker]
	busy      locked.List[string]
	resyncs   locked.List[time.Duration]

	status locked.Value[status]
	// following is held from the search for a queue's tracker until a new tracker has been added.
	following sync.Mutex
}

// status is how far a replica has come.
type status struct {
	manager manager.Manager // nil until build has made it
	failed  error           // why it cannot start
	stopErr error
}

// start is a runnable that the replica waits for.
type start struct {
	what       string
	leaderOnly bool
}

// Launch calls Setup and then starts the manager, both in the background.
func Launch(cfg Config) *Replica {
	r := &Replica{cfg: cfg, setUp: make(chan struct{}), exited: make(chan struct{}), events: lru.New(1000)}
	r.life, r.cancel = context.WithCancel(harness.With(context.Background(), r))
	r.server, r.goroutines, r.link = newWebhookServer(r), goroutines.NewGroup(r), cfg.Tap.Link(r.life).Filtered(r.filter)
	cfg.Tap.Mark(history.Started, cfg.Name)
	r.clock = sync.OnceValue(func() clock.WithTickerAndDelayedExecution { return cfg.Cluster.Clock().For(r.life, r.spawn) })
	go func() {
		defer close(r.exited)
		r.goroutines.Mark()
		r.goroutines.Run(r.run)
	}()
	return r
}

// AwaitSetup returns when Setup has, and leaves the manager starting.
func (r *Replica) AwaitSetup(ctx context.Context) error {
	if err := poll.Receive(ctx, r.setUp); err != nil {
		return fmt.Errorf("its Setup has not returned%s: %w", r.stuckIn("replica.(*Replica).build"), err)
	}
	return r.StartFailure()
}

func (r *Replica) run() {
	var ctx context.Context
	err := catch.Call("the Setup of "+r.cfg.Name, func() (err error) {
		ctx, err = r.build()
		return err
	})
	if err != nil {
		r.status.Update(func(s *status) { s.failed = err })
		r.cancel()
	}
	close(r.setUp)
	mgr := r.status.Load().manager
	if mgr == nil {
		return
	}
	start := mgr.Start // after a failed Setup this only closes what the manager has opened
	if given := r.start.Load(); given != nil && err == nil {
		start = given
	}
	err = catch.Call("the manager of "+r.cfg.Name, func() error { return start(cmp.Or(ctx, r.life)) })
	switch {
	case r.life.Err() == nil:
		err = fmt.Errorf("%w: %w", ErrExited, cmp.Or(err, errors.New("its Start returned")))
		if r.cfg.Exited != nil && r.Confirmed() && !errors.Is(err, catch.ErrPanic) {
			r.cfg.Exited(err)
		} else {
			r.fail(err)
		}
		r.cancel()
	case errors.Is(err, context.DeadlineExceeded):
		r.failStop(r.notEnded(err))
	default:
		r.failStop(err)
	}
}

// build makes the manager and calls Setup. It returns the context with the
// manager's logger, which leader election uses too.
func (r *Replica) build() (context.Context, error) {
	if err := upstream.Check(); err != nil {
		return nil, err
	}
	r.goroutines.Mark()
	opts := r.options()
	ctx := logr.NewContext(r.life, opts.Logger)
	// Managers share client-go's connection to the server. A connection for each would stay
	// in memory, even closed, until its idle timer fires 90 s later.
	mgr, err := manager.New(r.Connect(r.cfg.REST), opts)
	if err != nil {
		return ctx, err
	}
	r.status.Update(func(s *status) { s.manager = mgr })
	guarded := &guardedManager{Manager: mgr, replica: r}
	// Runnables that need no leader start after the caches have synced.
	if err := guarded.Add(cacheMarker{}); err != nil {
		return ctx, err
	}
	if err := r.cfg.Setup(ctx, guarded); err != nil {
		return ctx, err
	}
	if guarded.multicluster.Load() && r.start.Load() == nil {
		return ctx, errors.New("it has controllers of multicluster-runtime, whose provider runs only if that manager is started: " +
			"call operator.StartWith(ctx, itsManager.Start) in Setup")
	}
	return ctx, nil
}

// Cancel asks the manager to end.
func (r *Replica) Cancel() { r.cancel() }

// Connect returns a copy of cfg whose requests count as the replica's own.
func (r *Replica) Connect(cfg *rest.Config) *rest.Config { return r.link.Connect(cfg) }

// Kill ends the manager as a crash would. It does not wait, and so can be called from one of the manager's requests.
func (r *Replica) Kill() {
	r.killed.Store(true)
	r.link.Cut()
	r.cancel()
}

// AwaitSilence follows Kill. When it returns, nothing more that the manager has sent reaches a server.
func (r *Replica) AwaitSilence() {
	r.server.withdraw(r.life)
	ctx, cancel := poll.Within(context.Background(), StopLimit)
	defer cancel()
	_ = r.link.Drain(ctx) // each write ends by itself within seconds
}

// Killed reports whether [Replica.Kill] has been called.
func (r *Replica) Killed() bool { return r.killed.Load() }

// setupGrace is how long a Setup gets to notice that its context has ended.
const setupGrace = time.Second

// Await waits for a cancelled replica to end, and for the answers to its last writes.
func (r *Replica) Await(ctx context.Context) error {
	defer r.goroutines.Close()
	defer r.cfg.Tap.Mark(history.Stopped, r.cfg.Name)
	grace, cancel := poll.Within(ctx, setupGrace)
	defer cancel()
	if poll.Receive(grace, r.setUp) != nil {
		r.Kill() // the start has reported it, and it is left to end by itself
		return nil
	}
	err := poll.Receive(ctx, r.exited)
	r.link.Cut() // goroutines that the manager has left behind must not write into the next test
	// A manager that lost its lease, or is stuck, has not waited for its webhook server.
	r.server.withdraw(ctx)
	if err != nil {
		return r.notEnded(err)
	}
	err = r.link.Drain(ctx)
	return errors.Join(r.status.Load().stopErr, err)
}

func (r *Replica) notEnded(cause error) error {
	var doing []string
	for _, q := range r.Queues() {
		if busy := q.Reconciling(); busy != "" {
			doing = append(doing, "\n  "+busy)
		}
	}
	return fmt.Errorf("%s has not ended; does a reconciler or runnable ignore its context? %w%s%s",
		r.cfg.Name, cause, strings.Join(doing, ""), r.stuckIn(".Reconcile", "replica.(*guarded).Start"))
}

func (r *Replica) stuckIn(functions ...string) (text string) {
	for _, place := range r.goroutines.Where(functions...) {
		if !strings.HasPrefix(place, "sigs.k8s.io/controller-runtime/") {
			text += "\n  it is stuck in " + place
		}
	}
	return text
}

// HasExited reports whether the manager has ended.
func (r *Replica) HasExited() bool { return poll.Closed(r.exited) }

// Serves reports whether the replica has a webhook at the path.
func (r *Replica) Serves(path string) bool { return r.server.Serves(path) }

// Lease returns the lease of the replica's election. Its name is empty if there is none.
func (r *Replica) Lease() types.NamespacedName { return r.lease.Load() }
