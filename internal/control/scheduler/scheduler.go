// Package scheduler runs kube-scheduler.
package scheduler

import (
	"context"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/control/program"

	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

// quietPeriod is short, since the scheduler's backlog shows when it has work.
const quietPeriod = 10 * time.Millisecond

// Runner keeps the scheduler running. It is a [running.Component].
type Runner struct {
	*program.System
	Kubernetes string // the server's version
	// profiles has the names under which pods ask for this scheduler.
	profiles []string
	args     []string
	backlog  running.BacklogMemo

	mu      sync.Mutex
	stopped bool
}

// Start launches the scheduler. [Runner.Probe] waits until it works.
func Start(c *running.Cluster, kubernetes string) (*Runner, error) {
	r := &Runner{System: program.NewSystem(c, binaries.Scheduler, c.Describe().Blueprint.Servers.Scheduler, quietPeriod), Kubernetes: kubernetes}
	if err := r.configure(); err != nil {
		return nil, err
	}
	if err := r.launch(); err != nil {
		return nil, err
	}
	return r, nil
}

// Pause implements [running.Component]. The scheduler does not expect a bound pod to become unbound.
func (r *Runner) Pause(_ context.Context, mode running.PauseMode) (running.Resume, error) {
	if mode != running.Restart {
		return running.NothingToResume, nil
	}
	r.Halt()
	return func(context.Context) error { return r.launch() }, nil
}

// Stop ends the scheduler for good.
func (r *Runner) Stop(context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
	r.Halt()
	return nil
}

func (r *Runner) launch() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return running.ErrStopped
	}
	_, err := r.Launch(r.args, withoutProbeEvents)
	if err == nil {
		r.Confirm()
	}
	return err
}
