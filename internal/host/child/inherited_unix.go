//go:build unix

package child

import (
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"
)

// CloseInherited keeps from a command the descriptors that this process has inherited, such as
// a lock or the pipe of make or of a CI runner. It is for a command that outlives this process.
func CloseInherited(cmd *exec.Cmd) error {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return err
	}
	defer dir.Close()
	// ReadDir would ask for each entry's type, which macOS can refuse.
	names, err := dir.Readdirnames(0)
	last := 0
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			last = max(last, fd)
		}
	}
	// A nil entry closes the descriptor of its number.
	cmd.ExtraFiles = append(cmd.ExtraFiles, make([]*os.File, last)...)
	return err
}
