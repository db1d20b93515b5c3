//go:build unix

package child

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Handle returns something by which other code can terminate p, whether it
// signals a process or the group of that id. Since p leads no group, it is a
// shell that does, and whose end is passed on to p as SIGTERM.
func (p *Process) Handle() (*os.Process, error) {
	shell, err := Shell()
	if err != nil {
		return nil, err
	}
	standIn := exec.Command(shell, "-c", "read -r _", "steadyenv-stand-in")
	standIn.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := standIn.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := standIn.Start(); err != nil {
		return nil, fmt.Errorf("starting a stand-in for %s: %w", p.name, err)
	}
	go func() {
		<-p.done
		_ = pipe.Close() // fails only if the shell has ended
	}()
	go func() {
		_ = standIn.Wait()
		if !poll.Closed(p.done) {
			_ = p.Signal(syscall.SIGTERM) // fails only if p has ended
		}
	}()
	return standIn.Process, nil
}
