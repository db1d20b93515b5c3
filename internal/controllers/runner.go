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
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/binaries"
	"github.com/steadyenv/steadyenv/internal/child"
	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/relay"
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
	Failures    *failure.Log
}

// Runner keeps the controllers running on a cluster's current CRDs.
type Runner struct {
	Config
	turn    chan struct{} // held by whoever may start or stop the process
	changes changes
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
	r := &Runner{Config: cfg, turn: make(chan struct{}, 1), cancel: cancel}
	r.changes.wake = poll.NewSignal()
	r.healing.Go(func() { r.changes.watch(life, cfg.Clients) })
	if err := r.After(ctx, func() error { return nil }); err != nil {
		r.Stop()
		return nil, err
	}
	r.healing.Go(func() {
		failure.Catch("steadyenv's controller watch", func() { r.heal(life) }, func(p *failure.Panic) { r.Failures.Add(p) })
	})
	return r, nil
}

// After calls change, and returns when the controllers work on what it has
// made of the CRDs. On a nil runner it only calls change.
func (r *Runner) After(ctx context.Context, change func() error) error {
	if r == nil {
		return change()
	}
	select {
	case r.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-r.turn }()
	if r.stopped {
		return errors.New("the controllers have been stopped")
	}
	err := errors.Join(change(), r.sync(ctx))
	if err != nil || len(r.view.hidden) > 0 {
		// The healer finishes a call that was cut short, and keeps an eye on what is hidden.
		r.changes.wake.Send()
	}
	return err
}

// Without is [Runner.After] for a change that the controllers must not see happen.
func (r *Runner) Without(ctx context.Context, change func() error) error {
	return r.After(ctx, func() error {
		if r != nil {
			r.halt()
		}
		return change()
	})
}

// Stop ends the controllers for good.
func (r *Runner) Stop() {
	if r == nil {
		return
	}
	r.cancel()
	r.healing.Wait()
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	r.stopped = true
	r.halt()
}

func (r *Runner) halt() {
	if r.process != nil {
		r.process.Kill()
	}
	if r.gate != nil {
		r.gate.Close()
	}
	r.process, r.gate = nil, nil
}

var errOutdated = errors.New("the CRDs changed while the controllers were starting")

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
	if r.gate, err = relay.Start(r.Admin, v.gate); err != nil {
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
		select {
		case <-ctx.Done():
			return
		case r.turn <- struct{}{}:
		}
		err := r.sync(ctx)
		if err != nil && ctx.Err() == nil && r.process == nil {
			r.Failures.Add(fmt.Errorf("restarting the controllers after a CRD changed: %w", err))
		}
		if again = nil; r.process != nil && (err != nil || len(r.view.hidden) > 0) {
			again = time.After(time.Second)
		}
		<-r.turn
	}
}
