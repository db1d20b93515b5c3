package program

import (
	"net/http"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/child"
)

// System is one of Kubernetes' own programs, and most of its [running.Component].
type System struct {
	Runner
	running.Description
	binary     string
	quiet      time.Duration
	working    atomic.Pointer[child.Process]
	held       atomic.Bool
	awaitQuiet AwaitQuiet
}

// NewSystem returns a program that has not been launched. quiet is how long it must have been silent to count as idle.
func NewSystem(c *running.Cluster, name, binary string, quiet time.Duration, awaitQuiet AwaitQuiet) *System {
	d := c.Describe()
	return &System{Description: d, binary: binary, quiet: quiet, awaitQuiet: awaitQuiet, Runner: Runner{
		Tap: c.NewTap(name, history.System), Upstream: d.Config, Kubeconfig: filepath.Join(d.Dir, name+".kubeconfig"), Context: name,
	}}
}

// Name returns the program's name.
func (s *System) Name() string { return s.Tap.Actor().Name }

// Launch starts a process with the API server's feature gates, and then with args, which can override them.
func (s *System) Launch(args []string, filter tap.Handler) (*child.Process, error) {
	shared := []string{"--secure-port=0"}
	for _, flag := range []string{"feature-gates", "emulated-version"} {
		for _, value := range s.Backing.Flags()(flag) {
			shared = append(shared, "--"+flag+"="+value)
		}
	}
	spec := child.Spec{
		Name: s.Name(), Path: s.binary, Log: filepath.Join(s.LogDir, s.Name()+".log"), Args: slices.Concat(shared, args), IsServer: true,
	}
	return s.Runner.Launch(spec, func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		return filter(x, func() (*http.Response, error) { return s.refuseWhileHeld(x, next) })
	})
}

// Confirm says that the process has got to work. From then on its death is a failure of the cluster.
func (s *System) Confirm() {
	process := s.Process()
	s.working.Store(process)
	go func() {
		if err := process.Wait(); err != nil {
			s.Failures.Add(err)
		}
	}()
}

// Working returns the process that has been confirmed and not halted, or nil.
func (s *System) Working() *child.Process { return s.working.Load() }

// Halt ends the process.
func (s *System) Halt() {
	s.working.Store(nil)
	s.Kill()
	s.AwaitEnded()
}

// Observe implements [running.Component].
func (s *System) Observe() running.Observation {
	return running.Observation{Tap: s.Tap, Outside: &running.Outside{Process: s.Working(), Quiet: s.quiet}}
}

// KeysLeftAlone is empty, since these programs write nothing during a Reset.
func (s *System) KeysLeftAlone() []store.Key { return nil }
