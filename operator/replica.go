package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/poll"
)

// replica is one manager, from its making to its end.
type replica struct {
	operator *Operator
	name     string
	index    int
	life     context.Context
	cancel   context.CancelFunc
	server   *webhookServer
	exited   chan struct{}
	stopErr  error // read after exited

	mu        sync.Mutex
	elected   <-chan struct{}
	starts    []*start
	confirmed bool  // its start has been reported as a success
	failed    error // why it cannot start
}

// start is a runnable that the replica waits for.
type start struct {
	what       string
	leaderOnly bool
	done       bool
}

func newReplica(o *Operator, index int) *replica {
	r := &replica{operator: o, index: index, name: o.base.String(), exited: make(chan struct{})}
	if len(o.replicas) > 1 {
		r.name = fmt.Sprintf("replica %d of %s", index, o.base)
	}
	r.life, r.cancel = context.WithCancel(withReplica(context.Background(), r))
	r.server = newWebhookServer(r)
	return r
}

// launch returns when Setup has, and leaves the manager starting.
func (r *replica) launch(ctx context.Context) error {
	setUp := make(chan struct{})
	go func() {
		defer close(r.exited)
		r.labelGoroutines(func() { r.run(setUp) })
	}()
	if err := poll.Receive(ctx, setUp); err != nil {
		return fmt.Errorf("its Setup has not returned: %w", err)
	}
	return r.startFailure()
}

func (r *replica) run(setUp chan<- struct{}) {
	o := r.operator
	// Managers share client-go's connection to the server. One each would stay
	// in memory, even closed, until its idle timer fires 90 s later.
	config := rest.CopyConfig(o.base.config)
	var mgr manager.Manager
	var ctx context.Context // with the logger, which leader election uses too
	err := failure.Call("the Setup of "+r.name, func() (err error) {
		opts := r.options()
		ctx = logr.NewContext(r.life, opts.Logger)
		if mgr, err = manager.New(config, opts); err != nil {
			return err
		}
		guarded := &guardedManager{Manager: mgr, replica: r}
		// Runnables that need no leader start after the caches have synced.
		if err := guarded.Add(cacheMarker{}); err != nil {
			return err
		}
		return o.cfg.Setup(ctx, guarded)
	})
	r.mu.Lock()
	if r.failed = err; mgr != nil {
		r.elected = mgr.Elected()
	}
	r.mu.Unlock()
	if err != nil {
		r.cancel()
	}
	close(setUp)
	if mgr == nil {
		return
	}
	// After a failed Setup this only closes what the manager has opened.
	err = failure.Call("the manager of "+r.name, func() error { return mgr.Start(ctx) })
	switch {
	case r.life.Err() == nil:
		r.fail(fmt.Errorf("the manager exited: %w", err))
		r.cancel()
	case r.startFailure() == nil && !errors.Is(err, context.Canceled):
		r.stopErr = err
	}
}

// fail ends a start with err, or after one records a background failure.
func (r *replica) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.confirmed {
		r.operator.base.failures.Add(fmt.Errorf("%s: %w", r.name, err))
	} else if r.failed == nil {
		r.failed = err
	}
}

// failStart is fail for what matters only while starting.
func (r *replica) failStart(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.confirmed && r.failed == nil && r.life.Err() == nil {
		r.failed = err
	}
}

func (r *replica) startFailure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failed
}

func (r *replica) confirm() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.confirmed = r.failed == nil
	return r.failed
}

func (r *replica) isConfirmed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.confirmed
}

// expect makes the replica unready until the returned function is called.
func (r *replica) expect(what string, leaderOnly bool) (done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &start{what: what, leaderOnly: leaderOnly}
	r.starts = append(slices.DeleteFunc(r.starts, func(s *start) bool { return s.done }), s)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		s.done = true
		r.operator.progress.Send()
	}
}

// pending says what the replica is still waiting for.
func (r *replica) pending() error {
	leads := r.leads()
	r.mu.Lock()
	defer r.mu.Unlock()
	var waiting []string
	for _, s := range r.starts {
		if !s.done && (leads || !s.leaderOnly) {
			waiting = append(waiting, s.what)
		}
	}
	if len(waiting) > 0 {
		return fmt.Errorf("%s is waiting for %s", r.name, strings.Join(waiting, ", "))
	}
	return nil
}

func (r *replica) leads() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return closed(r.elected) && !r.hasExited()
}

func (r *replica) hasExited() bool { return closed(r.exited) }

// await waits for a cancelled replica to end.
func (r *replica) await(ctx context.Context) error {
	err := poll.Receive(ctx, r.exited)
	// A manager that lost its lease, or is stuck, has not waited for its webhook server.
	r.server.withdraw(ctx)
	if err != nil {
		return fmt.Errorf("%s has not ended; does a reconciler or runnable ignore its context? %w", r.name, err)
	}
	return r.stopErr
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

type cacheMarker struct{}

func (cacheMarker) Start(context.Context) error { return nil }
func (cacheMarker) NeedLeaderElection() bool    { return false }
func (cacheMarker) String() string              { return "its caches to sync" }
