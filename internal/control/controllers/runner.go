// Package controllers runs kube-controller-manager.
//
// Its garbage collector and quota controller discover resources at start and
// then every 30 s, and stall on a CRD that has gone in between. Starting it
// takes a fraction of a second, so it is started anew whenever the CRDs change.
package controllers

import (
	"cmp"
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

	corev1 "k8s.io/api/core/v1"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/program"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/workloads"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

const startLimit = 2 * time.Minute

// quietPeriod is how long the controllers must have been silent to count as idle.
const quietPeriod = 50 * time.Millisecond

// Runner keeps the controllers running on a cluster's current CRDs.
type Runner struct {
	*program.System
	Names Names
	CRDs  *crdstate.Index

	cluster *running.Cluster
	turn    poll.Lock // held by whoever may start or stop the process
	changes changes
	backlog running.BacklogMemo
	// wasRefused is set once the server has refused one of the process's writes, so that Settle need not search the history for that.
	wasRefused atomic.Bool
	cancel     context.CancelFunc
	healing    sync.WaitGroup

	// Guarded by turn.
	view    *view
	stopped bool
}

// Start returns when the controllers have been seen working.
func Start(ctx context.Context, c *running.Cluster, awaitQuiet program.AwaitQuiet) (*Runner, error) {
	life, cancel := context.WithCancel(context.Background())
	servers := c.Describe().Blueprint.Servers
	r := &Runner{
		System: program.NewSystem(c, binaries.ControllerManager, servers.ControllerManager, quietPeriod, awaitQuiet),
		Names:  servers.Controllers, CRDs: c.CRDs(), cluster: c, turn: poll.NewLock(), cancel: cancel,
	}
	r.changes.wake = poll.NewSignal()
	r.healing.Go(func() { r.changes.watch(life, r.Clients) })
	// The end of any pause launches the process if it does not run.
	resume, err := r.Pause(ctx, running.KeepRunning)
	if err := errors.Join(err, resume(ctx)); err != nil {
		return nil, errors.Join(err, r.Stop(ctx))
	}
	r.healing.Go(func() {
		catch.Run("steadyenv's controller watch", func() { r.heal(life) }, func(p *catch.Panic) { r.Failures.Add(p) })
	})
	return r, nil
}

// Pause implements [running.Component]. Its resume returns when the controllers work on the present CRDs.
// Controllers that we do not know are restarted after every Reset.
func (r *Runner) Pause(ctx context.Context, mode running.PauseMode) (running.Resume, error) {
	if err := r.turn.Acquire(ctx); err != nil {
		return running.NothingToResume, err
	}
	if r.stopped {
		r.turn.Release()
		return running.NothingToResume, running.ErrStopped
	}
	release := func(context.Context) {}
	if mode == running.Restart && r.Names.areKnown() {
		release = r.RefuseWrites(ctx)
	} else if mode == running.Restart {
		r.Halt()
	}
	return func(ctx context.Context) error {
		defer r.turn.Release()
		release(ctx)
		if r.Working() != nil && r.Working().Died() != nil {
			r.Halt()
		}
		err := r.sync(ctx)
		if err != nil || r.view.mayHeal {
			// Runner.heal tries again after a failure, and checks whether the hidden versions can be listed by now.
			r.changes.wake.Send()
		}
		return err
	}, nil
}

// Stop ends the controllers for good.
func (r *Runner) Stop(ctx context.Context) error {
	r.cancel()
	r.healing.Wait()
	_ = r.turn.Acquire(context.WithoutCancel(ctx)) // fails only if its context ends
	defer r.turn.Release()
	r.stopped = true
	r.Halt()
	return nil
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
		if missed := r.changes.adopt(v); !missed && r.Working() != nil && v.equal(r.view) {
			return nil
		}
		r.Halt()
		if err = r.launchWatching(ctx, v); err == nil {
			return nil
		}
		r.Halt()
		if !errors.Is(err, errOutdated) {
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
			if now, err := r.look(ctx); err == nil && ctx.Err() == nil && (!now.equal(v) || r.changes.missed.Load()) {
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
	caFile := filepath.Join(r.Dir, "root-ca.crt")
	if err := os.WriteFile(caFile, r.Config.CAData, 0o600); err != nil {
		return err
	}
	args := []string{
		"--kubeconfig=" + r.Kubeconfig, "--controllers=" + strings.Join(r.withClassProtection(ctx), ","),
		"--leader-elect=false", "--kube-api-qps=2000", "--kube-api-burst=4000", "--root-ca-file=" + caFile,
		// Admission charges a quota even for a create that then fails, and only this periodic recount corrects that.
		"--resource-quota-sync-period=10s",
		// After a conflict, the volume controller does not try again until this period has passed.
		"--pvclaimbinder-sync-period=" + workloads.SyncPeriod.String(),
		"--horizontal-pod-autoscaler-sync-period=" + workloads.SyncPeriod.String(),
	}
	for _, key := range r.Backing.Flags()("service-account-signing-key-file") {
		args = append(args, "--service-account-private-key-file="+key)
	}
	r.wasRefused.Store(false)
	process, err := r.Launch(append(args, r.Blueprint.Servers.ControllerManagerArgs...), func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		resp, err := v.gate(x, next)
		if x.Stores && err == nil && resp.StatusCode >= http.StatusBadRequest && resp.StatusCode != http.StatusConflict && resp.StatusCode != http.StatusNotFound {
			r.wasRefused.Store(true)
		}
		deletesPods := x.GVR.GroupResource() == corev1.Resource("pods") && strings.HasPrefix(x.Verb, "delete")
		if deletesPods && err == nil && resp.StatusCode < http.StatusBadRequest && r.Blueprint.Servers.Nodes == 0 {
			if err := r.finishPodDeletions(x.HTTP.Context(), x.Namespace, x.Name); err != nil {
				return nil, errors.Join(err, resp.Body.Close()) // the controller tries again
			}
		}
		return resp, err
	})
	if err != nil {
		return err
	}
	ctx, cancel := process.Bound(ctx)
	defer cancel()
	if err := r.probe(ctx, v); err != nil {
		return cmp.Or(process.Died(), fmt.Errorf("%w; %s", err, process.LastOutput()))
	}
	r.Confirm()
	return nil
}

// awaitDiscovery waits until the controllers will discover exactly v.
func (r *Runner) awaitDiscovery(ctx context.Context, v *view) error {
	if err := crdstate.AwaitServed(ctx, r.Clients, v.crds); err != nil || r.view == nil {
		return err
	}
	gone := slices.DeleteFunc(slices.Clone(r.view.crds), func(old *crdstate.CRD) bool { return crdstate.Named(v.crds, old.Name) != nil })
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
		if err != nil && ctx.Err() == nil && r.Working() == nil {
			r.Failures.Add(fmt.Errorf("restarting the controllers after a CRD changed: %w", err))
		}
		again = nil
		if r.Working() != nil && (err != nil || r.view.mayHeal) {
			again = time.After(time.Second)
		}
		r.turn.Release()
	}
}

// Backlog implements [running.BacklogReader].
func (r *Runner) Backlog(ctx context.Context, c *running.Cluster) (running.Backlog, error) {
	backlog, err := r.backlog.Get(ctx, c, func(reads running.Reads) ([]running.Task, error) {
		return workloads.Tasks(ctx, r.Clients, reads, r.Names.Has)
	})
	backlog.WasRefused = r.wasRefused.Load()
	return backlog, err
}
