package explore

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/tap"

	"github.com/go-logr/logr"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/run/replica"
	"github.com/steadyenv/steadyenv/operator"
)

// maxLives bounds how often an operator that exits is started in one trial.
const maxLives = 4

// instance is an operator of either kind.
type instance interface {
	blame.Source
	Kill()
	Stop(context.Context) error
}

// life is the operator from one start to its end.
type life struct {
	instance instance // nil until it has started
	// over is set from the moment of a crash, and cuts off all later requests.
	over        atomic.Bool
	cancelStart context.CancelFunc
	olderState  atomic.Int64
	leases      sync.Map // the set of its elections' keys
}

// keeper is the operator's kubelet: it starts it again after a crash or an exit.
// It is one of the cluster's components, so that any Settle waits for a restart.
type keeper struct {
	trial   *trial
	monitor *tap.Tap
	wake    poll.Signal
	end     context.CancelFunc
	ended   chan struct{}
	// restarting is held for reading by each request of a step.
	restarting sync.RWMutex

	mu         sync.Mutex
	current    *life
	down       bool
	lives      int
	olderState history.Revision // for the next life
	errs       []error
}

func startKeeper(ctx context.Context, t *trial) (*keeper, error) {
	k := &keeper{trial: t, monitor: t.running.NewTap("explore", history.Operator), wake: poll.NewSignal(), down: true, ended: make(chan struct{})}
	if err := t.running.Join(ctx, k); err != nil {
		return nil, err
	}
	t.keeper = k
	ctx, k.end = context.WithCancel(ctx)
	go func() {
		defer close(k.ended)
		for ctx.Err() == nil {
			if k.isDown() {
				k.restart(ctx)
			} else {
				_, _ = poll.PauseOrAny(ctx, 100*time.Millisecond, []<-chan struct{}{k.wake})
			}
		}
	}()
	return k, nil
}

func (k *keeper) update(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
}

// crash may be called from one of the operator's own requests.
func (k *keeper) crash(l *life) {
	k.update(func() { k.down = true })
	l.over.Store(true)
	l.cancelStart()
	k.monitor.Activity().Add()
	k.wake.Send()
}

// restartFrom crashes the operator, whose next life first sees the state at a revision, until endOlderState.
func (k *keeper) restartFrom(revision history.Revision) (endOlderState func()) {
	var l *life
	k.update(func() { k.olderState, l = revision, k.current })
	k.crash(l)
	return func() { k.update(func() { k.current.olderState.Store(0) }) }
}

// isDown also notices an exit. That is a right way to meet a failed write, so it leads to a restart.
func (k *keeper) isDown() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.down && k.current.instance != nil && k.mayRestart() && isCleanExit(blame.Of(k.current.instance).Peek()) {
		_ = blame.Of(k.current.instance).Claim()
		k.down = true
		k.wake.Send()
	}
	return k.down
}

func (k *keeper) mayRestart() bool { return k.lives < maxLives && k.trial.isTriggered() }

func isCleanExit(err error) bool {
	return (errors.Is(err, replica.ErrExited) || errors.As(err, new(*exec.ExitError))) && !isPanic(err)
}

func isPanic(err error) bool {
	return errors.Is(err, operator.ErrPanic) || err != nil && child.ShowsCrash(err.Error())
}

func (k *keeper) restart(ctx context.Context) {
	k.restarting.Lock()
	defer k.restarting.Unlock()
	k.bury(ctx)
	starting, cancel := context.WithCancel(ctx)
	defer cancel()
	l := &life{cancelStart: cancel}
	l.olderState.Store(int64(k.olderState))
	k.update(func() { k.current, k.olderState, k.lives = l, 0, k.lives+1 })
	started, err := k.launch(starting, l)
	k.update(func() {
		if err == nil {
			l.instance = started
		}
		if k.down = l.over.Load() || err != nil && !isPanic(err) && k.mayRestart(); err != nil && !k.down && ctx.Err() == nil {
			k.errs = append(k.errs, err)
		}
	})
	k.monitor.Activity().Add()
}

func (k *keeper) launch(ctx context.Context, l *life) (instance, error) {
	t := k.trial
	config := t.proxy.RESTConfig()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return t.operatorTransport(l, next) })
	// The trial is the owner, so that no test is told of the operator's failures.
	owner, _ := blame.Open(l, blame.Test{Name: "a trial"})
	owner.Close()
	if ctx = blame.WithOwner(ctx, owner); t.scenario.Replay == "" || t.plan.kind == undisturbed {
		ctx = logr.NewContext(ctx, logr.Discard())
	}
	if t.scenario.isBinary() {
		cmd := t.scenario.Command
		cmd.RESTConfig, cmd.Name, cmd.StableFor = config, t.operatorName, cmp.Or(cmd.StableFor, time.Millisecond)
		return operator.Exec(ctx, t.cluster, cmd)
	}
	cfg := t.scenario.Operator
	cfg.RESTConfig, cfg.Name = config, t.operatorName

	op, err := operator.Start(ctx, t.cluster, cfg)
	for i := 0; err == nil && i < len(t.scenario.ExpectReconcileErrors); i++ {
		op.ExpectReconcileError(t.scenario.ExpectReconcileErrors[i])
	}
	return op, err
}

// bury ends the current life, and keeps what went wrong before that.
func (k *keeper) bury(ctx context.Context) {
	l := k.current
	if l == nil {
		return
	}
	ctx, cancel := kube.CleanupContext(ctx)
	defer cancel()
	if l.instance != nil {
		// After a crash there is no process to panic or to exit.
		if err := blame.Of(l.instance).Claim(); err != nil && !l.over.Load() {
			k.update(func() { k.errs = append(k.errs, err) })
		}
		l.over.Store(true)
		l.instance.Kill()
		_ = l.instance.Stop(ctx) // how a killed operator ends says nothing about it
		_ = blame.Of(l.instance).Claim()
	}
	for key := range l.leases.Range {
		_, _ = k.trial.etcd.Delete(ctx, key.(store.Key)) // or the next life waits for it to expire
	}
}

// awaitUp returns with restarting held for reading.
func (k *keeper) awaitUp(ctx context.Context) error {
	return poll.Until(ctx, func(context.Context) error {
		if k.restarting.RLock(); k.isDown() {
			k.restarting.RUnlock()
			return errCrashed
		}
		return nil
	})
}

// failure returns what has gone wrong in the operator so far, once.
func (k *keeper) failure() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	errs := k.errs
	if k.errs = nil; !k.down && k.current.instance != nil {
		errs = append(errs, blame.Of(k.current.instance).Claim())
	}
	return errors.Join(errs...)
}

func (k *keeper) Observe() running.Observation {
	o := running.Observation{Tap: k.monitor}
	if k.isDown() {
		o.Unready = errors.New("the operator is starting")
	}
	return o
}

func (k *keeper) KeysLeftAlone() []store.Key { return nil }

func (k *keeper) Pause(context.Context, running.PauseMode) (running.Resume, error) {
	return running.NothingToResume, errors.New("the cluster is being explored, and must not be reset meanwhile")
}

// Stop ends the restarts, and leaves the operator to [keeper.bury].
func (k *keeper) Stop(context.Context) error {
	k.end()
	<-k.ended
	k.trial.running.Leave(k)
	return nil
}
