// Package supervisor is the kubelet of one operator binary: it starts the
// process, probes it, routes webhooks to it, and restarts it if asked to.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/locked"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/program"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/run/hookcheck"
)

const (
	terminationGrace = 10 * time.Second
	// A kubelet's back-off, a hundred times faster.
	firstBackoff, lastBackoff = 100 * time.Millisecond, 3 * time.Second
)

var (
	errStarting = errors.New("it is starting")
	errHalted   = errors.New("it has been stopped")
	errKilled   = errors.New("it was killed, and RestartOnExit is not set")
)

// Config describes the process and how to tell that it is ready.
type Config struct {
	Runner *program.Runner
	Spec   child.Spec
	// Filter, if set, stands between the process and the server.
	Filter tap.Handler
	// Started, if set, returns an error until the process has got through its start.
	Started func(context.Context) error
	// Hurry, if set, is called each time that the process is found not to be ready yet.
	Hurry func(context.Context)
	// ProbeURL is empty for a binary that has no readiness probe.
	ProbeURL           string
	WebhookAddress     string
	WebhookPaths       []string
	WebhooksAsDeployed bool
	StableFor          time.Duration
	Timeout            time.Duration
	RestartOnExit      bool
	// AllowSecondStart reports whether a process that has exited with 0 relies on being started again, and prepares that.
	AllowSecondStart func(ctx context.Context, launched time.Time) bool

	Hooks hookcheck.Checker
	// Denied returns an error if RBAC has refused the process a request, and that is a failure.
	Denied   func() error
	Failures catch.Reporter
}

// Supervisor runs one binary. Start and Halt must not be called concurrently; all else may.
type Supervisor struct {
	cfg  Config
	halt func(context.Context) error
	// firstAsked is when the webhooks were first checked, and hasListened is set once they have answered. Only the present watch uses those.
	firstAsked  time.Time
	hasListened bool

	status locked.Value[Status]
}

// Status is a supervisor's state at one moment.
type Status struct {
	// Process is the current one, or the last.
	Process  *child.Process
	Restarts int
	// Killed is set if the process stays down because a test has killed it.
	Killed bool

	unready  error // nil while Process is ready
	over     error // why it will not be ready without another Start
	lastExit error
}

// Starting reports whether a process is on its way to being ready.
func (s Status) Starting() bool {
	return s.over == nil && !s.Killed && (s.Process == nil || s.unready != nil || poll.Closed(s.Process.Done()))
}

// New returns a supervisor that has started nothing.
func New(cfg Config) *Supervisor { return &Supervisor{cfg: cfg} }

// Status returns the present state.
func (s *Supervisor) Status() Status { return s.status.Load() }

// Start leaves the process supervised if, and only if, it gets ready.
func (s *Supervisor) Start(ctx context.Context) error {
	hooks, err := s.cfg.Hooks.Configured(ctx)
	if err != nil {
		return err
	}
	router, paths := s.cfg.Hooks.Cluster.Router(), slices.Clone(s.cfg.WebhookPaths)
	for _, hook := range hooks.Here {
		if !s.cfg.Hooks.Partial && router.ServedBy(hook.Path) == nil {
			paths = append(paths, hook.Path)
		}
	}
	backend, err := webhooks.NewRemote(router.Address, s.cfg.WebhookAddress, paths)
	if err != nil {
		return err
	}
	if s.cfg.WebhooksAsDeployed {
		backend.TakeAsDeployed()
	}
	s.status.Update(func(st *Status) { st.unready, st.over, st.lastExit, st.Killed = errStarting, nil, nil, false })
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	w := &watch{Supervisor: s, hooks: hooks, backend: backend}
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := catch.Call("steadyenv's supervisor", func() error { return w.supervise(life) })
		if w.wasReady && !errors.Is(err, errHalted) && !errors.Is(err, errKilled) {
			s.cfg.Failures.Add(err)
		}
		s.status.Update(func(st *Status) { st.over = err })
	}()
	s.halt = func(ctx context.Context) (err error) {
		cancel()
		<-done
		if st := s.Status(); st.Process != nil {
			grace := terminationGrace
			if ctx.Value(abruptKey{}) != nil {
				grace = 0
			}
			st.Process.Stop(ctx, grace)
			s.cfg.Runner.AwaitEnded()
			if errors.Is(st.over, errHalted) && st.lastExit == nil {
				err = st.Process.Wait()
			}
		}
		w.unroute(ctx)
		return err
	}
	if err := s.WaitReady(ctx); err != nil {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		_ = s.Halt(ended) // err says more
		return err
	}
	return nil
}

type abruptKey struct{}

// Abruptly returns a context with which [Supervisor.Halt] kills a process at once.
func Abruptly(ctx context.Context) context.Context { return context.WithValue(ctx, abruptKey{}, true) }

// Halt sends SIGTERM, and kills the process after 10 s or when ctx ends. It
// returns an error if the process crashed on the way.
func (s *Supervisor) Halt(ctx context.Context) error {
	halt := s.halt
	s.halt = nil
	if halt == nil {
		return nil
	}
	return halt(ctx)
}

// Kill ends the process at once. It does not wait for the answers to its last writes.
func (s *Supervisor) Kill() {
	s.status.Update(func(st *Status) { st.Killed = !s.cfg.RestartOnExit })
	s.cfg.Runner.Kill()
}

// WaitReady returns when the current process is ready.
func (s *Supervisor) WaitReady(ctx context.Context) error {
	ctx, cancel := poll.Within(ctx, s.cfg.Timeout)
	defer cancel()
	return poll.Until(ctx, func(context.Context) error {
		switch st := s.Status(); {
		case st.over != nil:
			return poll.Final(st.over)
		case st.unready == nil && !poll.Closed(st.Process.Done()):
			return nil
		case st.lastExit != nil:
			return fmt.Errorf("it has been restarted %d times; %w", st.Restarts, st.lastExit)
		case st.unready == nil || st.Process == nil:
			return errStarting
		default:
			if err := errors.Join(s.cfg.Denied(), s.cfg.Hooks.Cluster.Ended()); err != nil {
				return poll.Final(err)
			}
			return fmt.Errorf("%w; %s", st.unready, st.Process.LastOutput())
		}
	})
}
