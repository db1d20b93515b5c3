//go:build unix

package child

import (
	"fmt"
	"os"
	"syscall"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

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
