package child

import (
	"context"
	"os"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// adoptedPoll is how often an adopted process is looked at.
const adoptedPoll = 20 * time.Millisecond

// Adopt follows a process that need not be a child of this one. alive tells
// whether it still runs, which its id cannot, since ids are used again.
func Adopt(name string, pid int, log string, alive func() bool) (*Process, error) {
	handle, err := os.FindProcess(pid)
	if err != nil {
		return nil, err
	}
	following, detach := context.WithCancel(context.Background())
	p := &Process{name: name, pid: pid, handle: handle, log: log, done: make(chan struct{}), detach: detach}
	go func() {
		defer close(p.done)
		for following.Err() == nil && alive() {
			// The pause is a deadline, because Settle takes any other short timer for work that is to come.
			pause, cancel := poll.Within(following, adoptedPoll)
			<-pause.Done()
			cancel()
		}
	}()
	return p, nil
}

// Detach stops following an adopted process, and leaves it running. Its Wait
// then returns nil. Any other process is killed.
func (p *Process) Detach() {
	if p.detach == nil {
		p.Kill()
		return
	}
	if !poll.Closed(p.done) {
		p.stopping.Store(true)
	}
	p.detach()
	<-p.done
	_ = p.handle.Release() // fails only if it has been released before
}
