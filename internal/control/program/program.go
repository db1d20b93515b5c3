// Package program starts every program that works on a cluster: the controller
// manager, the scheduler and an operator's binary. Each reaches the API server through a door of its tap.
package program

import (
	"os"
	"slices"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/child"
)

// Runner runs one program, a process at a time. It is safe for concurrent use.
type Runner struct {
	Tap *tap.Tap
	// Upstream is the config with which the program's requests reach the server.
	Upstream *rest.Config
	// Kubeconfig is the file in which the program finds its door, and Context names the one context in it.
	Kubeconfig, Context string
	// Prepare, if set, is called with the config of each new process's door, and returns more variables for that process.
	Prepare func(door *rest.Config) ([]string, error)

	mu      sync.Mutex
	process *child.Process
	ended   chan struct{}
}

// Launch starts a process. filter, if it is not nil, stands between it and the server.
func (r *Runner) Launch(spec child.Spec, filter tap.Handler) (*child.Process, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	door, err := r.Tap.OpenDoor(r.Upstream, filter)
	if err != nil {
		return nil, err
	}
	door.AllowImpersonation()
	process, err := r.start(spec, door)
	if err != nil {
		door.Close()
		return nil, err
	}
	ended := make(chan struct{})
	r.process, r.ended = process, ended
	r.Tap.Activity().Add()
	go func() {
		defer close(ended)
		<-process.Done()
		door.Close()
		r.Tap.Mark(history.Stopped, "")
	}()
	return process, nil
}

func (r *Runner) start(spec child.Spec, door *tap.Door) (*child.Process, error) {
	kubeconfig, err := kube.Kubeconfig(kube.Context{Name: r.Context, Config: door.RESTConfig()})
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(r.Kubeconfig, kubeconfig, 0o600); err != nil {
		return nil, err
	}
	if r.Prepare != nil {
		env, err := r.Prepare(door.RESTConfig())
		if err != nil {
			return nil, err
		}
		spec.Env = slices.Concat(spec.Env, env)
	}
	r.Tap.Mark(history.Started, "")
	process, err := child.Start(spec)
	if err != nil {
		r.Tap.Mark(history.Stopped, "")
	}
	return process, err
}

// Process returns the one that was launched last, or nil.
func (r *Runner) Process() *child.Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.process
}

// Kill ends the process at once, if it runs.
func (r *Runner) Kill() {
	if process := r.Process(); process != nil {
		process.Kill()
	}
}

// AwaitEnded returns at once while the process runs. Otherwise it returns when the server has answered the writes that it had sent.
func (r *Runner) AwaitEnded() {
	r.mu.Lock()
	process, ended := r.process, r.ended
	r.mu.Unlock()
	if process != nil && poll.Closed(process.Done()) {
		<-ended
	}
}
