//go:build unix

package child

import (
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// The watchdog leads the child's process group and reads a pipe that only we
// hold. However we end, the pipe closes and it kills the group. A parent-death
// signal would not do: macOS has none, and on Linux it fires when the starting
// thread ends.
const watchdogScript = `trap '' HUP INT TERM; read -r _; kill -s KILL 0`

type group struct {
	watchdog *exec.Cmd
	pipe     io.Closer // referenced, so that no finalizer closes it
}

func startInGroup(cmd *exec.Cmd) (*group, error) {
	shell, err := Shell()
	if err != nil {
		return nil, err
	}
	watchdog := exec.Command(shell, "-c", watchdogScript, "steadyenv-watchdog")
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, fmt.Errorf("starting its watchdog: %w", err)
	}
	g := &group{watchdog, pipe}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: watchdog.Process.Pid}
	if err := cmd.Start(); err != nil {
		g.end()
		return nil, err
	}
	return g, nil
}

// end kills the group. Its id cannot have been reused: the leader is not yet reaped.
func (g *group) end() {
	_ = syscall.Kill(-g.watchdog.Process.Pid, syscall.SIGKILL)
	_ = g.pipe.Close()
	_ = g.watchdog.Wait()
}
