// Package scheduler runs kube-scheduler.
package scheduler

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/relay"
	"github.com/steadyenv/steadyenv/internal/api/traffic"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/child"
)

// Config is what a runner needs of its cluster.
type Config struct {
	Binary      string
	Admin       *rest.Config
	Clients     *kube.Clients
	Kubernetes  string // the server's version
	Dir, LogDir string
	Failures    catch.Reporter
}

// Runner keeps the scheduler running. It is a [running.Component].
type Runner struct {
	Config
	monitor *traffic.Monitor
	current atomic.Pointer[child.Process]
	backlog running.BacklogMemo

	mu      sync.Mutex
	gate    *relay.Relay
	stopped bool
}

// Start launches the scheduler. [Runner.Probe] waits until it works.
func Start(cfg Config) (*Runner, error) {
	r := &Runner{Config: cfg, monitor: traffic.New()}
	if err := r.launch(); err != nil {
		r.halt()
		return nil, err
	}
	return r, nil
}

// Name returns the binary's name.
func (r *Runner) Name() string { return binaries.Scheduler }

// Role implements [running.Component].
func (r *Runner) Role() running.Role { return running.System }

// KeysLeftAlone is empty, since the scheduler never runs through a Reset.
func (r *Runner) KeysLeftAlone() []store.Key { return nil }

// Observe returns what can be seen of the process from outside. Its backlog shows when it has work.
func (r *Runner) Observe() running.Outside {
	return running.Outside{Traffic: r.monitor, Process: r.current.Load(), Quiet: 10 * time.Millisecond}
}

// Pause implements [running.Component]. The scheduler does not expect a bound pod to become unbound.
func (r *Runner) Pause(_ context.Context, mode running.PauseMode) (running.Resume, error) {
	if mode != running.Restart {
		return running.NothingToResume, nil
	}
	r.halt()
	return func(context.Context) error { return r.launch() }, nil
}

// Stop ends the scheduler for good.
func (r *Runner) Stop(context.Context) error {
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	r.halt()
	return nil
}

func (r *Runner) halt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if process := r.current.Swap(nil); process != nil {
		process.Kill()
	}
	if r.gate != nil {
		r.gate.Close()
		r.gate = nil
	}
}

func (r *Runner) launch() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return running.ErrStopped
	}
	if r.gate, err = relay.Start(r.Admin, relay.Options{Wrap: func(next http.RoundTripper) http.RoundTripper { return r.monitor.Wrap(withoutProbeEvents(next)) }}); err != nil {
		return err
	}
	config, err := r.writeConfig()
	if err != nil {
		return err
	}
	process, err := child.Start(child.Spec{
		Name: binaries.Scheduler, Path: r.Binary, Log: filepath.Join(r.LogDir, "kube-scheduler.log"), Args: []string{"--config=" + config, "--secure-port=0"},
	})
	if err != nil {
		return err
	}
	r.current.Store(process)
	r.monitor.Activity().Add()
	go func() {
		if err := process.Wait(); err != nil {
			r.Failures.Add(err)
		}
	}()
	return nil
}

func (r *Runner) writeConfig() (file string, err error) {
	file, kubeconfigFile := filepath.Join(r.Dir, "scheduler.json"), filepath.Join(r.Dir, "scheduler.kubeconfig")
	kubeconfig, err := kube.Kubeconfig(kube.Context{Name: "scheduler", Config: r.gate.RESTConfig()})
	if err != nil {
		return "", err
	}
	config, err := json.Marshal(map[string]any{
		"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
		"leaderElection":   map[string]any{"leaderElect": false},
		"clientConnection": map[string]any{"kubeconfig": kubeconfigFile, "qps": 2000, "burst": 4000},
		// The least that it accepts.
		"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1,
	})
	return file, errors.Join(err, os.WriteFile(kubeconfigFile, kubeconfig, 0o600), os.WriteFile(file, config, 0o600))
}
