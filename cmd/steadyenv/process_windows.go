package main

import (
	"os/exec"
	"syscall"

	"golang.org/x/sys/windows"
)

// A job object does not take the console from a command.
func inForeground() bool { return false }

// detach has a command start without our console.
func detach(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW | windows.CREATE_NEW_PROCESS_GROUP}
	return nil
}

// There is no shell to do this, so the file stays until the next up replaces it.
func removeIfKilled(_, _ string) (dismiss func(), err error) { return func() {}, nil }
