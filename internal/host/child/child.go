// Package child runs processes that cannot outlive this one, and follows those that others have started.
package child

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Spec describes a process.
type Spec struct {
	Name string // for messages
	Path string
	Args []string
	// Env is added to this process's variables, less the address of a cluster around it.
	// An entry is NAME=value, or a bare NAME for the value that it has here.
	Env []string
	// IsolateIn is a directory in which the process gets an empty home. With it, the process inherits only a few harmless variables.
	IsolateIn string
	// IsServer marks one of Kubernetes' own programs. They start no other processes, so their group is not swept when they end.
	IsServer bool
	Dir      string
	Log      string    // the file that output is appended to
	Out, Err io.Writer // optional copies of the output
}

// Process is a running or ended child.
type Process struct {
	name     string
	pid      int
	started  time.Time // zero for an adopted process
	handle   *os.Process
	state    *os.ProcessState // set before done is closed, and never for an adopted process
	detach   func()
	log      string
	logStart int64
	group    *group
	done     chan struct{}
	stopping atomic.Bool
	// stopOffset is where the log ended shortly before the process was asked to stop.
	stopOffset atomic.Int64
}

// Start runs spec with its output in a file.
func Start(spec Spec) (*Process, error) {
	log, err := os.OpenFile(spec.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	var copying sync.Mutex // Out and Err may be one writer
	output := func(extra io.Writer) io.Writer {
		if extra == nil {
			return log
		}
		return tee{&copying, log, extra}
	}
	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = spec.Dir, output(spec.Out), output(spec.Err)
	home, homeErr := setEnvironment(cmd, spec)
	release := func() {
		_ = log.Close()
		_ = os.RemoveAll(home) // what stays goes with the directory around it
	}
	offset, err := log.Seek(0, io.SeekEnd)
	p := &Process{name: spec.Name, log: spec.Log, logStart: offset}
	if err = errors.Join(homeErr, err); err == nil {
		err = p.start(cmd, !spec.IsServer, release)
	}
	if err != nil {
		release()
		return nil, err
	}
	return p, nil
}

// StartCmd runs a prepared command. What that starts in a session of its own, such as a kept cluster, is left running.
func StartCmd(cmd *exec.Cmd) (*Process, error) {
	p := &Process{name: cmd.Path}
	if err := p.start(cmd, false, func() {}); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Process) start(cmd *exec.Cmd, sweeps bool, ended func()) (err error) {
	// A grandchild that keeps an output pipe open must not hide the exit.
	cmd.WaitDelay = time.Second
	if p.group, err = newGroup(sweeps); err == nil {
		if err = p.group.start(cmd); err != nil {
			p.group.end()
		}
	}
	if err != nil {
		return fmt.Errorf("starting %s: %w", p.name, err)
	}
	p.pid, p.handle, p.started, p.done = cmd.Process.Pid, cmd.Process, time.Now(), make(chan struct{})
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome
		p.state = cmd.ProcessState
		p.group.end()
		ended()
		close(p.done)
	}()
	return nil
}

// PID returns the process's id.
func (p *Process) PID() int { return p.pid }

// Started returns when this process started it.
func (p *Process) Started() time.Time { return p.started }

// Done is closed when the process and all that it started have ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// State returns how the process ended, once it has.
func (p *Process) State() *os.ProcessState {
	<-p.done
	return p.state
}

// Terminated reports whether the process has ended as one does on SIGTERM.
func (p *Process) Terminated() bool {
	if p.State() == nil {
		return true // the status of an adopted process is known only to its parent
	}
	status, ok := p.State().Sys().(syscall.WaitStatus)
	return p.State().Success() || ok && status.Signaled() && status.Signal() == syscall.SIGTERM
}

// Signal sends sig to the process alone.
func (p *Process) Signal(sig os.Signal) error { return p.handle.Signal(sig) }

// Wait returns when the process has ended: nil if we ended it and it did not
// crash on the way, and otherwise an error with its exit status and last output.
func (p *Process) Wait() error {
	<-p.done
	when := ""
	if p.stopping.Load() {
		if !p.crashed() {
			return nil
		}
		when = " while it was being stopped"
	}
	if p.state == nil {
		return fmt.Errorf("%s exited%s; %s", p.name, p.diskTrouble(), p.LastOutput())
	}
	return fmt.Errorf("%s exited (%w)%s%s; %s", p.name, &exec.ExitError{ProcessState: p.state}, when, p.diskTrouble(), p.LastOutput())
}

// Died is Wait without the waiting: nil while the process runs.
func (p *Process) Died() error {
	if !poll.Closed(p.done) {
		return nil
	}
	return p.Wait()
}

// Bound returns a context that also ends when the process does, with the
// error of Wait as its cause.
func (p *Process) Bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return p.bound(ctx, func(error) bool { return true })
}

// UntilItDies is [Process.Bound] for a wait that goes on if we end the process ourselves.
func (p *Process) UntilItDies(ctx context.Context) (context.Context, context.CancelFunc) {
	return p.bound(ctx, func(err error) bool { return err != nil })
}

func (p *Process) bound(ctx context.Context, ends func(error) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		if poll.Receive(ctx, p.done) != nil {
			return
		}
		if err := p.Wait(); ends(err) {
			cancel(err)
		}
	}()
	return ctx, func() { cancel(nil) }
}

// Kill ends the process and all that it started, and waits for that.
func (p *Process) Kill() { p.Stop(context.Background(), 0) }

// Stop asks the process to end, and kills it after grace or when ctx ends.
func (p *Process) Stop(ctx context.Context, grace time.Duration) {
	if poll.Closed(p.done) {
		return
	}
	if info, err := os.Stat(p.log); err == nil {
		p.stopOffset.Store(max(p.logStart, info.Size()-tailBytes))
	}
	p.stopping.Store(true)
	if grace > 0 && p.Signal(syscall.SIGTERM) == nil {
		select {
		case <-p.done:
		case <-ctx.Done():
		case <-time.After(grace):
		}
	}
	_ = p.handle.Kill() // fails only if it has ended
	<-p.done
}
