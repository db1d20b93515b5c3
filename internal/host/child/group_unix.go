//go:build unix

package child

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// The watchdog leads the child's process group and reads a pipe that only we
// hold. However we end, the pipe closes and it kills the group. A parent-death
// signal would not do: macOS has none, and on Linux it fires when the starting
// thread ends.
const watchdogScript = `trap '' HUP INT TERM; read -r _; [ -z "$1" ] || { ` + sweepScript + `; }; kill -s KILL 0`

// sweepScript kills the processes that have the variable $1, and so finds those that have left the group for a session of
// their own. It looks again in case one has forked meanwhile. Only Linux shows the variables; elsewhere it finds nothing.
const sweepScript = `for _ in 1 2 3 4 5; do
	found=$(grep -lsF -e "$1" /proc/[0-9]*/environ); [ -n "$found" ] || break
	for file in $found; do file=${file#/proc/}; kill -s KILL "${file%/*}"; done
done`

type group struct {
	watchdog *exec.Cmd
	pipe     io.Closer // referenced, so that no finalizer closes it
	// marker is a variable that only the members and their descendants have, or "" if the group is not swept.
	marker string
	ending sync.Once
}

// newGroup returns an empty group. One that sweeps also ends the processes that leave it.
func newGroup(sweeps bool) (_ *group, err error) {
	g := &group{}
	if sweeps {
		g.marker = "STARTED_BY_STEADYENV_" + rand.Text() + "=1"
	}
	if g.watchdog, g.pipe, err = StartOnPipe("steadyenv-watchdog", watchdogScript, g.marker); err != nil {
		return nil, fmt.Errorf("starting its watchdog: %w", err)
	}
	return g, nil
}

func (g *group) start(cmd *exec.Cmd) error {
	if g.marker != "" {
		cmd.Env = append(cmd.Environ(), g.marker)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.watchdog.Process.Pid}
	return cmd.Start()
}

// end kills the group. Its id cannot have been reused: the leader is not yet reaped.
func (g *group) end() {
	g.ending.Do(func() {
		// The watchdog outlives the sweep, so that it can take over if this process is killed meanwhile.
		if g.marker != "" {
			_ = exec.Command(g.watchdog.Path, "-c", sweepScript, "steadyenv-sweep", g.marker).Run() // a process may end before it is killed
		}
		_ = syscall.Kill(-g.watchdog.Process.Pid, syscall.SIGKILL)
		_ = g.pipe.Close()
		_ = g.watchdog.Wait()
	})
}

// StartOnPipe starts a shell script in a process group of its own. The script's input is a pipe that only this process
// holds, so its `read` returns when the caller closes the pipe or when this process ends, even by SIGKILL.
func StartOnPipe(name, script string, args ...string) (_ *exec.Cmd, pipe io.Closer, err error) {
	shell, err := Shell()
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(shell, append([]string{"-c", script, name}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if pipe, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	return cmd, pipe, err
}

// Handle returns a process through which other code can terminate p, whether that code signals a process or
// the process group of the same id. p leads no group, so the handle is a shell that does. When the shell ends, p gets SIGTERM.
func (p *Process) Handle() (*os.Process, error) {
	standIn, pipe, err := StartOnPipe("steadyenv-stand-in", "read -r _")
	if err != nil {
		return nil, fmt.Errorf("starting a stand-in for %s: %w", p.name, err)
	}
	go func() {
		<-p.done
		_ = pipe.Close() // fails only if the shell has ended
	}()
	go func() {
		_ = standIn.Wait()
		if !poll.Closed(p.done) { // an adopted process that has been detached must go on running
			_ = p.Signal(syscall.SIGTERM) // fails only if p has ended
		}
	}()
	return standIn.Process, nil
}
