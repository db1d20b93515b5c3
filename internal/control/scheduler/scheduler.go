// Package scheduler runs kube-scheduler.
package scheduler

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/control/backing"
	"github.com/steadyenv/steadyenv/internal/control/program"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

// quietPeriod is short, since the scheduler's backlog shows when it has work.
const quietPeriod = 10 * time.Millisecond

// Runner keeps the scheduler running. It is a [running.Component].
type Runner struct {
	*program.System
	kubernetes string // the server's version
	// profiles has the names under which pods ask for this scheduler.
	profiles []string
	args     []string
	backlog  running.BacklogMemo
	// mayWriteLater is set once it has done more than bind pods. It may then be waiting for
	// a claim, or counting a repeated event, and would report that long after a Reset.
	mayWriteLater atomic.Bool

	mu      sync.Mutex
	stopped bool
}

// Start launches the scheduler. [Runner.Probe] waits until it works.
func Start(ctx context.Context, c *running.Cluster, awaitQuiet program.AwaitQuiet) (_ *Runner, err error) {
	r := &Runner{System: program.NewSystem(c, binaries.Scheduler, c.Describe().Blueprint.Servers.Scheduler, quietPeriod, awaitQuiet)}
	r.kubernetes, err = backing.ServerVersion(ctx, r.Clients)
	if err := cmp.Or(err, r.configure()); err != nil {
		return nil, err
	}
	return r, r.launch()
}

// Pause implements [running.Component].
func (r *Runner) Pause(ctx context.Context, mode running.PauseMode) (running.Resume, error) {
	if mode != running.Restart {
		return running.NothingToResume, nil
	}
	release := r.RefuseWrites(ctx)
	return func(ctx context.Context) error {
		if r.mayWriteLater.Load() {
			r.Halt()
		}
		release(ctx)
		if r.Working() != nil {
			return nil
		}
		return r.launch()
	}, nil
}

// filter stands between the scheduler and the API server.
func (r *Runner) filter(x *tap.Exchange, next tap.Send) (*http.Response, error) {
	if x.Stores && x.Verb != "create" {
		r.mayWriteLater.Store(true)
	}
	// The scheduler's events about the probe stay out of the cluster.
	if x.Verb == "create" && x.GVR.Resource == "events" && bytes.Contains(x.Body, []byte(inforce.Prefix)) {
		return x.Respond(http.StatusCreated, x.HTTP.Header.Get("Content-Type"), x.Body), nil
	}
	return next()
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
	r.mayWriteLater.Store(false)
	_, err := r.Launch(r.args, r.filter)
	if err == nil {
		r.Confirm()
	}
	return err
}
