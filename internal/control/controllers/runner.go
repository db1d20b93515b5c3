// Package controllers runs kube-controller-manager.
//
// Its garbage collector and quota controller discover resources at start and
// then every 30 s, and stall on a CRD that has gone in between. Starting it
// takes a fraction of a second, so it is started anew whenever the CRDs change.
package controllers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/relay"
	"github.com/steadyenv/steadyenv/internal/api/traffic"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/control/workloads"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/child"
)

const startLimit = 2 * time.Minute

// Config is what a runner needs of its cluster.
type Config struct {
	Binary      string
	Names       Names
	Admin       *rest.Config
	Clients     *kube.Clients
	CRDs        *crdstate.Index
	SigningKey  string // of service account tokens
	Dir, LogDir string
	Failures    catch.Reporter
}

// Runner keeps the controllers running on a cluster's current CRDs.
type Runner struct {
	Config
	turn    poll.Lock // held by whoever may start or stop the process
	changes changes
	monitor *traffic.Monitor
	current atomic.Pointer[child.Process] // process, for those who do not have the turn
	backlog running.BacklogMemo
	cancel  context.CancelFunc
	healing sync.WaitGroup

	// Guarded by turn.
	view    *view
	process *child.Process
	gate    *relay.Relay
	stopped bool
}

// Start returns when the controllers have been seen working.
func Start(ctx context.Context, cfg Config) (*Runner, error) {
	life, cancel := context.WithCancel(context.Background())
	r := &Runner{Config: cfg, turn: poll.NewLock(), cancel: cancel, monitor: traffic.New()}
	r.changes.wake = poll.NewSignal()
	r.healing.Go(func() { r.changes.watch(life, cfg.Clients) })
	if err := r.FollowCRDs(ctx, func() error { return nil }); err != nil {
		return nil, errors.Join(err, r.Stop(ctx))
	}
	r.healing.Go(func() {
		catch.Run("steadyenv's controller watch", func() { r.heal(life) }, func(p *catch.Panic) { r.Failures.Add(p) })
	})
	return r, nil
}

// Name returns the binary's name.
func (r *Runner) Name() string { return binaries.ControllerManager }

// Role implements [running.Component].
func (r *Runner) Role() running.Role { return running.System }

// KeysLeftAlone is empty, since the controllers never run through a Reset.
func (r *Runner) KeysLeftAlone() []store.Key { return nil }

// FollowCRDs calls change, and returns when the controllers work on what it has made of the CRDs.
func (r *Runner) FollowCRDs(ctx context.Context, change func() error) error {
	resume, err := r.Pause(ctx, running.KeepRunning)
	if err == nil {
		err = change()
	}
	return errors.Join(err, resume(ctx))
}

// Pause implements [running.Component]. The garbage collector must not run through
// a Reset: it remembers deleted owners, and would collect the dependents that come back.
func (r *Runner) Pause(ctx context.Context, mode running.PauseMode) (running.Resume, error) {
	if err := r.turn.Acquire(ctx); err != nil {
		return running.NothingToResume, err
	}
	if r.stopped {
		r.turn.Release()
		return running.NothingToResume, running.ErrStopped
	}
	if mode == running.Restart {
		r.halt()
	}
	return func(ctx context.Context) error {
		defer r.turn.Release()
		if r.process != nil && r.process.Died() != nil {
			r.halt()
		}
		err := r.sync(ctx)
		if err != nil || len(r.view.hidden) > 0 {
			// The healer finishes a call that was cut short, and keeps an eye on what is hidden.
			r.changes.wake.Send()
		}
		return err
	}, nil
}

// Stop ends the controllers for good.
func (r *Runner) Stop(ctx context.Context) error {
	r.cancel()
	r.healing.Wait()
	if err := r.turn.Acquire(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	defer r.turn.Release()
	r.stopped = true
	r.halt()
	return nil
}

// quietPeriod is how long the controllers must have been silent to count as idle.
const quietPeriod = 50 * time.Millisecond

// Observe returns what can be seen of the process from outside.
func (r *Runner) Observe() running.Outside {
	return running.Outside{Traffic: r.monitor, Process: r.current.Load(), Quiet: quietPeriod}
}

func (r *Runner) halt() {
	if r.process != nil {
		r.process.Kill()
	}
	if r.gate != nil {
		r.gate.Close()
	}
	r.process, r.gate = nil, nil
	r.current.Store(nil)
}

var errOutdated = errors.New("the CRDs changed while the controllers were starting")

// sync starts the controllers if they are halted or the CRDs have changed. A process
// that has died stays down otherwise, however late a watch event arrives.
func (r *Runner) sync(ctx context.Context) error {
	ctx, cancel := poll.Within(ctx, startLimit)
	defer cancel()
	for {
		v, err := r.look(ctx)
		if err != nil {
			return fmt.Errorf("listing the CRDs for the controllers: %w", err)
		}
		if missed := r.changes.adopt(v); !missed && r.process != nil && v.equal(r.view) {
			return nil
		}
		r.halt()
		err = r.launchWatching(ctx, v)
		if err == nil {
			return nil
		}
		if r.halt(); !errors.Is(err, errOutdated) {
			return err
		}
	}
}

// launchWatching gives up on a launch whose CRDs change, since it could stall.
func (r *Runner) launchWatching(ctx context.Context, v *view) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	watching.Go(func() {
		for poll.Pause(ctx, 500*time.Millisecond) == nil {
			if now, err := r.look(ctx); err == nil && ctx.Err() == nil && (!now.equal(v) || r.changes.missedOne()) {
				cancel(errOutdated)
			}
		}
	})
	err := r.launch(ctx, v)
	if err != nil && errors.Is(context.Cause(ctx), errOutdated) {
		return errOutdated
	}
	return err
}

func (r *Runner) launch(ctx context.Context, v *view) error {
	if err := r.awaitDiscovery(ctx, v); err != nil {
		return err
	}
	r.view = v
	var err error
	if r.gate, err = relay.Start(r.Admin, relay.Options{Wrap: func(next http.RoundTripper) http.RoundTripper { return r.monitor.Wrap(v.gate(next)) }}); err != nil {
		return err
	}
	kubeconfig, err := kube.Kubeconfig(kube.Context{Name: "controllers", Config: r.gate.RESTConfig()})
	if err != nil {
		return err
	}
	kubeconfigFile, caFile := filepath.Join(r.Dir, "controllers.kubeconfig"), filepath.Join(r.Dir, "root-ca.crt")
	if err := errors.Join(os.WriteFile(kubeconfigFile, kubeconfig, 0o600), os.WriteFile(caFile, r.Admin.CAData, 0o600)); err != nil {
		return err
	}
	process, err := child.Start(child.Spec{
		Name: binaries.ControllerManager, Path: r.Binary, Log: filepath.Join(r.LogDir, "kube-controller-manager.log"),
		Args: []string{
			"--kubeconfig=" + kubeconfigFile, "--controllers=" + strings.Join(r.Names, ","),
			"--leader-elect=false", "--secure-port=0", "--kube-api-qps=2000", "--kube-api-burst=4000",
			"--root-ca-file=" + caFile, "--service-account-private-key-file=" + r.SigningKey,
			// A full recount mends usage that admission charged for a create that then failed.
			"--resource-quota-sync-period=10s",
			// The volume controller leaves a write that met a conflict to this period.
			"--pvclaimbinder-sync-period=1s",
		},
	})
	if err != nil {
		return err
	}
	r.process = process
	ctx, cancel := process.Bound(ctx)
	defer cancel()
	if err := r.probe(ctx, v); err != nil {
		if died := process.Died(); died != nil {
			return died
		}
		return fmt.Errorf("%w; %s", err, process.LastOutput())
	}
	r.current.Store(process)
	go func() {
		if err := process.Wait(); err != nil {
			r.Failures.Add(err)
		}
	}()
	return nil
}

// awaitDiscovery waits until the controllers will discover exactly v.
func (r *Runner) awaitDiscovery(ctx context.Context, v *view) error {
	if err := crdstate.AwaitServed(ctx, r.Clients, v.crds); err != nil || r.view == nil {
		return err
	}
	gone := slices.DeleteFunc(slices.Clone(r.view.crds), func(old *crdstate.CRD) bool {
		return slices.ContainsFunc(v.crds, func(crd *crdstate.CRD) bool { return crd.Name == old.Name })
	})
	return crdstate.AwaitUnlisted(ctx, r.Clients, gone)
}

// heal follows the CRDs that change without our knowing, and conversions that begin to work.
func (r *Runner) heal(ctx context.Context) {
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.changes.wake:
		case <-again:
		}
		if r.turn.Acquire(ctx) != nil {
			return
		}
		err := r.sync(ctx)
		if err != nil && ctx.Err() == nil && r.process == nil {
			r.Failures.Add(fmt.Errorf("restarting the controllers after a CRD changed: %w", err))
		}
		if again = nil; r.process != nil && (err != nil || len(r.view.hidden) > 0) {
			again = time.After(time.Second)
		}
		r.turn.Release()
	}
}

// Backlog implements [running.BacklogReader].
func (r *Runner) Backlog(ctx context.Context, c *running.Cluster) (running.Backlog, error) {
	if !slices.ContainsFunc(workloads.Controllers, r.Names.Has) {
		return running.Backlog{}, nil
	}
	return r.backlog.Get(c, workloads.Resources, func() (running.Backlog, error) {
		what, err := workloads.Lagging(ctx, r.Clients, r.Names.Has)
		return running.Backlog{What: what, Patience: workloads.Patience}, err
	})
}
