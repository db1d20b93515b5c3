//go:build unix

package keeper

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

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
	last, err := lastInheritable()
	if err != nil {
		return err
	}
	// The nil entries close what this process has inherited, such as a lock or the pipe of make or of a CI runner.
	cmd.ExtraFiles = append([]*os.File{pidFile}, make([]*os.File, last)...)
	if err := cmd.Start(); err != nil {
		return err
	}
	_, err = fmt.Fprint(pidFile, cmd.Process.Pid)
	return errors.Join(err, cmd.Process.Release())
}

// lastInheritable returns the highest descriptor that a child would get.
func lastInheritable() (last int, err error) {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	// ReadDir would ask for each entry's type, which macOS can refuse.
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			last = max(last, fd)
		}
	}
	return last, err
}

func killGroup(leader int) { _ = syscall.Kill(-leader, syscall.SIGKILL) } // fails only if it has ended
