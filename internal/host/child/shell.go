package child

import (
	"errors"
	"os/exec"
)

// Shell returns the path of a POSIX shell.
func Shell() (string, error) {
	for _, name := range []string{"/bin/sh", "sh"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("steadyenv needs /bin/sh, or an sh on PATH, to end its servers when the tests are killed; add a shell such as busybox to this image")
}
