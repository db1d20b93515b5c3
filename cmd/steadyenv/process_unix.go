//go:build unix

package main

import (
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/steadyenv/steadyenv/internal/host/child"
)

// inForeground reports whether this process is a terminal's foreground job.
func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0)
	return err == nil && foreground == own
}

// detach has a command start in a session of its own, without the descriptors that this process has inherited.
func detach(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return child.CloseInherited(cmd)
}

// removeIfKilled starts a shell that outlives this process, and then removes a file if it is still equal to its original.
func removeIfKilled(file, original string) (dismiss func(), err error) {
	const script = `trap '' HUP INT TERM; read -r _; cmp -s "$1" "$2" && rm -f "$1"`
	janitor, pipe, err := child.StartOnPipe("steadyenv-janitor", script, file, original)
	return func() {
		_ = pipe.Close()
		_ = janitor.Wait() // it fails if it has nothing to do
	}, err
}
