package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/relay"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/host/ports"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/run/journal"
	"github.com/steadyenv/steadyenv/internal/run/replica"
	"github.com/steadyenv/steadyenv/internal/run/supervisor"
)

// Process is a running operator binary. It is safe for concurrent use.
type Process struct {
	failureHolder
	base       *base
	cmd        Command
	kubeconfig string
	ports      ports.Set
	relay      *relay.Relay
	supervisor atomic.Pointer[supervisor.Supervisor] // nil until it has been prepared
}

// Exec runs a binary, and returns when its probe and webhooks have answered
// for StableFor without a break. It never outlives this process.
func Exec(ctx context.Context, c *cluster.Cluster, cmd Command) (*Process, error) {
	if cmd.Path == "" || cmd.StableFor < 0 || cmd.Timeout < 0 || cmd.QuietFor < 0 {
		return nil, errors.New("an operator's Command needs a Path, and no negative StableFor, QuietFor or Timeout")
	}
	partial := cmd.PartialWebhooks || len(cmd.WebhookPaths) > 0
	b, err := newBase(ctx, c, common{cmp.Or(cmd.Name, filepath.Base(cmd.Path)), cmd.RESTConfig, cmd.Timeout, partial, cmd.AllowDenied})
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", cmd.Path, err)
	}
	b.traffic.AnyLeaseIsAnElection = true
	p := &Process{failureHolder: blame.Hold(b.failures), base: b, cmd: cmd}
	err = b.join(ctx, p.component(), func(ctx context.Context) error {
		if err := p.prepare(); err != nil {
			return err
		}
		return p.supervisor.Load().Start(ctx)
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Name returns the operator's name.
func (p *Process) Name() string { return p.base.name }

// Err returns the unexpected exits, with status and last output, and the denied requests.
func (p *Process) Err() error { return p.base.failures.Err() }

// Logs returns the last 10,000 lines of output, of all its runs.
func (p *Process) Logs() []string {
	data, _ := child.ReadTail(p.base.logFile(), 0, 16<<20) // gone once the cluster has stopped
	lines := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	return slices.Clip(lines[max(0, len(lines)-journal.Lines):])
}

// Writes returns the last 10,000 writes of all its runs, oldest first.
func (p *Process) Writes() []Write { return p.base.writes() }

// PID returns the id of the current process, or of the last.
func (p *Process) PID() int {
	return p.supervisor.Load().Status().Process.PID()
}

// Restarts returns how often RestartOnExit has restarted it.
func (p *Process) Restarts() int {
	return p.supervisor.Load().Status().Restarts
}

// Kill ends the process at once, as a crash would, and is no failure. With
// RestartOnExit it comes back, and [Process.WaitReady] waits for that.
// Otherwise it stays down, through a Reset too, until [Process.Restart].
func (p *Process) Kill() {
	p.supervisor.Load().Kill()
	p.awaitWrites(context.Background())
}

// WaitReady returns when the current process is ready, as [Exec] defines it.
func (p *Process) WaitReady(ctx context.Context) error {
	if err := p.supervisor.Load().WaitReady(ctx); err != nil {
		return fmt.Errorf("waiting for %s: %w", p.base, err)
	}
	return nil
}

// Restart ends the process gracefully if it runs, starts another, and waits until that is ready.
func (p *Process) Restart(ctx context.Context) error {
	return p.base.change(ctx, "restarting", func(ctx context.Context) error {
		err := p.halt(ctx)
		p.base.denials.Forget()
		return errors.Join(err, p.supervisor.Load().Start(ctx))
	})
}

// Stop sends SIGTERM, and kills the process and all that it started after 10 s.
// A panic or a data race on the way is an error.
// It also returns what [Process.Err] would, unless Err has returned
// that or it has failed a test. Later calls do nothing.
func (p *Process) Stop(ctx context.Context) error {
	return p.base.stop(ctx, p.component(), func(ctx context.Context) error {
		ctx, cancel := poll.Within(ctx, replica.StopLimit)
		defer cancel()
		err := p.halt(ctx)
		if p.relay != nil {
			p.relay.Close()
		}
		p.ports.Release()
		return errors.Join(err, os.RemoveAll(p.kubeconfig))
	})
}

func (p *Process) halt(ctx context.Context) error {
	s := p.supervisor.Load()
	if s == nil {
		return nil
	}
	defer p.awaitWrites(ctx)
	return s.Halt(ctx)
}

// awaitWrites returns when the server has answered what a process that has ended had sent.
func (p *Process) awaitWrites(ctx context.Context) {
	ctx, cancel := kube.CleanupContext(ctx)
	defer cancel()
	_ = p.relay.AwaitAbandoned(ctx) // each write ends by itself within seconds
}

// program is a [Process] as its cluster sees it.
type program struct {
	*base
	process *Process
}

func (p *Process) component() program { return program{p.base, p} }

func (p program) Stop(ctx context.Context) error { return p.process.Stop(ctx) }

func (p program) Pause(ctx context.Context, mode running.PauseMode) (running.Resume, error) {
	return p.pause(ctx, mode, func(ctx context.Context) (running.Resume, error) {
		s := p.process.supervisor.Load()
		if s == nil || s.Status().Killed {
			return running.NothingToResume, nil
		}
		return s.Start, p.process.halt(ctx)
	})
}

func (p program) KeysLeftAlone() []store.Key {
	if o := p.Observe(); o.Process != nil && poll.Closed(o.Process.Done()) {
		return nil
	}
	return running.LeaseKeys(p.traffic.Elections()...)
}

func (p program) Observe() running.Outside {
	o := running.Outside{Traffic: p.traffic, Quiet: cmp.Or(p.process.cmd.QuietFor, 200*time.Millisecond), ReadyEarly: true}
	if s := p.process.supervisor.Load(); s != nil {
		if status := s.Status(); !status.Starting() {
			o.Process = status.Process
		}
	}
	return o
}
