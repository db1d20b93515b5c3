package main

import (
	"os/exec"
	"syscall"

	"golang.org/x/sys/windows"
)

// inForeground is always false, since a command in a job object can still read the console.
func inForeground() bool { return false }

// detach has a command start without our console.
func detach(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW | windows.CREATE_NEW_PROCESS_GROUP}
	return nil
}

// removeIfKilled does nothing, since Windows has no shell for it. The file stays until the next up replaces it.
func removeIfKilled(_, _ string) (dismiss func(), err error) { return func() {}, nil }
