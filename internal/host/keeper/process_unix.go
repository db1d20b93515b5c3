//go:build unix

package keeper

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/steadyenv/steadyenv/internal/host/child"
)

// spawn starts a process in the leader's process group, or for 0 in a new one.
// It has nothing of this process's: no output, descriptor or directory.
func (g *Group) spawn(spec child.Spec, leader int) error {
	log, err := os.OpenFile(spec.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	pidFile, err := os.OpenFile(g.path(spec.Name+pidSuffix), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer pidFile.Close()
	if err := syscall.Flock(int(pidFile.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = g.Dir, log, log
	cmd.Env = slices.Concat(cmd.Environ(), spec.Env, []string{"TMPDIR=" + g.Dir})
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: leader}
	cmd.ExtraFiles = []*os.File{pidFile}
	if err := child.CloseInherited(cmd); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	_, err = fmt.Fprint(pidFile, cmd.Process.Pid)
	return errors.Join(err, cmd.Process.Release())
}

func killGroup(leader int) { _ = syscall.Kill(-leader, syscall.SIGKILL) } // fails only if it has ended
