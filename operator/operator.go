package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/rewind"
	"github.com/steadyenv/steadyenv/internal/webhooks"
)

// Config describes an operator that runs in this process.
type Config struct {
	// Setup adds controllers and webhooks to a new manager. It is called for
	// each replica and each restart, never concurrently. Its context ends when
	// that manager stops.
	Setup func(context.Context, manager.Manager) error
	// Options edits our defaults: the cluster's scheme, no metrics or fixed
	// ports, and controller names that can be used again.
	Options func(*manager.Options)
	// RESTConfig is a proxy's or a restricted user's; the admin's by default.
	RESTConfig *rest.Config
	// Replicas is the number of managers, 1 by default. Several elect a leader,
	// and take turns at each webhook.
	Replicas int
	// Name appears in messages and in the log file's name.
	Name string
	// PartialWebhooks allows configured webhooks that no operator serves.
	PartialWebhooks bool
	// AllowDenied keeps requests that RBAC denies from being failures.
	AllowDenied bool
	// Timeout bounds each start; 2 minutes by default.
	Timeout time.Duration
}

// Operator is one or more running managers. It is safe for concurrent use.
type Operator struct {
	failureHolder
	base      *base
	cfg       Config
	scheme    *runtime.Scheme
	journal   *journal
	tenant    *tenant
	lease     string
	usedLease atomic.Bool
	progress  poll.Signal // sent when a replica has one thing less to wait for

	mu       sync.Mutex // held through starts and stops
	replicas []*replica // nil where stopped
	stopped  bool
}

// Start returns when the managers' caches have synced, the leader's controllers
// run, and the API server reaches every configured webhook, which every replica
// serves. No handler of the user's is called to prove that.
//
// The operator's log goes to the context's logger, to the logger in the
// manager's options or else controller-runtime's global one, and to [Operator.Logs].
func Start(ctx context.Context, c *cluster.Cluster, cfg Config) (*Operator, error) {
	if cfg.Setup == nil || cfg.Replicas < 0 || cfg.Timeout < 0 {
		return nil, errors.New("an operator needs a Setup function, and no negative Replicas or Timeout")
	}
	b, err := newBase(c, cfg.Name, cfg.RESTConfig, cfg.Timeout, cfg.PartialWebhooks, cfg.AllowDenied)
	if err != nil {
		return nil, fmt.Errorf("starting an operator: %w", err)
	}
	o := &Operator{
		failureHolder: failure.Hold(b.failures), base: b, cfg: cfg, scheme: c.Scheme(),
		lease: rewind.LeasePrefix + rand.String(10), replicas: make([]*replica, max(cfg.Replicas, 1)),
		progress: poll.NewSignal(),
	}
	o.tenant = &tenant{base: b, stop: o.Stop, pause: o.pause}
	if o.journal, err = openJournal(ctx, b.logFile()); err != nil {
		return nil, b.explain("starting", err)
	}
	if b.settings.Skew {
		err = b.interpose(ctx)
	}
	if err == nil {
		err = o.start(ctx, o.every())
	}
	if err != nil {
		return nil, errors.Join(b.explain("starting", err), o.Stop(context.WithoutCancel(ctx)))
	}
	b.site.Admit(o.tenant)
	return o, nil
}

// Name returns the operator's name.
func (o *Operator) Name() string { return o.base.name }

// Err returns the operator's panics, its managers' unexpected exits, and its
// denied requests.
func (o *Operator) Err() error { return o.base.failures.Err() }

// Logs returns the last 10,000 lines that the operator logged, up to verbosity 4.
func (o *Operator) Logs() []string { return o.journal.lines() }

// Leader returns the index of the replica whose controllers run, or -1.
func (o *Operator) Leader() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.IndexFunc(o.replicas, func(r *replica) bool { return r != nil && r.leads() })
}

// Restart stops every replica and starts all again, with new managers and new
// calls of Setup. The operator's owner and logger stay the same.
func (o *Operator) Restart(ctx context.Context) error {
	return o.change("restarting", func() error {
		err := o.stop(ctx, o.every())
		o.base.denials.forget()
		return errors.Join(err, o.start(ctx, o.every()))
	})
}

// StopReplica stops the i-th replica, counted from 0. If others are running, it
// returns when one of them leads.
func (o *Operator) StopReplica(ctx context.Context, i int) error {
	return o.changeReplica("stopping", i, func() error {
		if err := o.stop(ctx, []int{i}); err != nil {
			return err
		}
		ctx, cancel := poll.Within(ctx, o.base.timeout)
		defer cancel()
		return o.awaitRunning(ctx)
	})
}

// StartReplica starts the i-th replica again, unless it is running.
func (o *Operator) StartReplica(ctx context.Context, i int) error {
	return o.changeReplica("starting", i, func() error {
		if r := o.replicas[i]; r != nil && !r.hasExited() {
			return nil
		}
		return errors.Join(o.stop(ctx, []int{i}), o.start(ctx, []int{i}))
	})
}

// Stop waits for the managers to end. It also returns what [Operator.Err] would,
// unless Err or a test has already been told. Later calls do nothing.
func (o *Operator) Stop(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stopped {
		return nil
	}
	o.stopped = true
	b := o.base
	b.site.Dismiss(o.tenant)
	err := errors.Join(o.stop(ctx, o.every()), b.closeProxy(), o.journal.close())
	if o.usedLease.Load() {
		ctx, cancel := kube.CleanupContext(ctx)
		defer cancel()
		// A lease that outlives a dead server is no concern.
		_ = b.site.Clients.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, o.lease, metav1.DeleteOptions{})
	}
	if err != nil {
		err = fmt.Errorf("stopping %s: %w", b, err)
	}
	return errors.Join(err, b.failures.Unnoticed())
}

func (o *Operator) pause(ctx context.Context) (resume func(context.Context) error, err error) {
	var running []int
	err = o.change("stopping", func() error {
		running = slices.DeleteFunc(o.every(), func(i int) bool { return o.replicas[i] == nil })
		return o.stop(ctx, running)
	})
	return func(ctx context.Context) error {
		o.base.denials.forget()
		return o.change("restarting", func() error { return o.start(ctx, running) })
	}, err
}

func (o *Operator) every() []int {
	indexes := make([]int, len(o.replicas))
	for i := range indexes {
		indexes[i] = i
	}
	return indexes
}

func (o *Operator) change(verb string, do func() error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stopped {
		return fmt.Errorf("%s %s: %w", verb, o.base, errStopped)
	}
	if err := do(); err != nil {
		return o.base.explain(verb, err)
	}
	return nil
}

func (o *Operator) changeReplica(verb string, i int, do func() error) error {
	if n := max(o.cfg.Replicas, 1); i < 0 || i >= n {
		return fmt.Errorf("%s has replicas 0 to %d, and no replica %d", o.base, n-1, i)
	}
	return o.change(fmt.Sprintf("%s replica %d of", verb, i), do)
}

// start starts the given replicas, or leaves none of them running.
func (o *Operator) start(ctx context.Context, indexes []int) (err error) {
	if len(indexes) == 0 {
		return nil
	}
	ctx, cancel := poll.Within(ctx, o.base.timeout)
	defer cancel()
	defer func() {
		if err == nil {
			return
		}
		if lines := o.journal.lastErrors(); errors.Is(err, context.DeadlineExceeded) && len(lines) > 0 {
			err = fmt.Errorf("%w; its last errors:\n  %s", err, strings.Join(lines, "\n  "))
		}
		err = errors.Join(err, o.stop(context.WithoutCancel(ctx), indexes))
	}()
	for _, i := range indexes {
		o.replicas[i] = newReplica(o, i)
		if err := o.replicas[i].launch(ctx); err != nil {
			return err
		}
	}
	var hooks []webhooks.Hook
	err = failure.Parallel(ctx, o.awaitRunning, func(ctx context.Context) (err error) {
		hooks, err = o.base.configured(ctx)
		return err
	})
	if err != nil {
		return err
	}
	if err := o.checkReplicasAlike(hooks); err != nil {
		return err
	}
	if err := o.base.prove(ctx, hooks, o.replicas[indexes[0]].server.Serves); err != nil {
		return err
	}
	for _, i := range indexes {
		if err := o.replicas[i].confirm(); err != nil {
			return err
		}
	}
	return nil
}

// awaitRunning waits until every replica that is up is ready, and one leads.
func (o *Operator) awaitRunning(ctx context.Context) error {
	return poll.UntilOn(ctx, o.progress, func(context.Context) error {
		var waiting error
		running, led := false, false
		for _, r := range o.replicas {
			if r == nil || r.hasExited() && r.isConfirmed() {
				continue
			}
			if !r.isConfirmed() {
				if err := errors.Join(r.startFailure(), o.base.denials.check(), o.base.site.Died()); err != nil {
					return poll.Final(err)
				}
			}
			// Read first: controllers are awaited only on a replica that leads.
			running, led = true, led || r.leads()
			waiting = errors.Join(waiting, r.pending())
		}
		if waiting == nil && running && !led {
			return errors.New("no replica has been elected; does another operator hold the lease?")
		}
		return waiting
	})
}

func (o *Operator) stop(ctx context.Context, indexes []int) error {
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // such as t.Context() in a cleanup
	}
	ctx, cancel := poll.Within(ctx, stopLimit)
	defer cancel()
	// All are told first, so that none takes over from a leader that is leaving.
	for _, i := range indexes {
		if r := o.replicas[i]; r != nil {
			r.cancel()
		}
	}
	var errs []error
	for _, i := range indexes {
		if r := o.replicas[i]; r != nil {
			errs = append(errs, r.await(ctx))
			o.replicas[i] = nil
		}
	}
	return errors.Join(errs...)
}
