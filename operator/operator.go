package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/run/journal"
	"github.com/steadyenv/steadyenv/internal/run/replica"
)

// Config describes an operator that runs in this process.
type Config struct {
	// Setup adds controllers and webhooks to a new manager. It is called for
	// each replica and each restart, never concurrently. Its context ends when
	// that manager stops.
	Setup func(context.Context, manager.Manager) error
	// Run is a controller that has no manager, such as one of client-go's, in place of Setup. It is
	// called for each start, and runs until ctx ends. All its clients and informers must be made from cfg.
	Run func(ctx context.Context, cfg *rest.Config) error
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
	// RestartOnExit starts the operator again when a manager ends by itself, as a
	// kubelet does. Otherwise that is a failure.
	RestartOnExit bool
	// Timeout bounds each start; 2 minutes by default.
	Timeout time.Duration
	// ProvideTimeout is how long a starting operator may take to install a CRD
	// that it watches, or to register a configured webhook; 5 s by default.
	ProvideTimeout time.Duration
}

// Operator is one or more running managers. It is safe for concurrent use.
type Operator struct {
	*lifecycle
	managers *managers
}

// Start returns when the managers' caches have synced, the leader's controllers
// run, and the API server reaches every configured webhook, which every replica
// serves. No handler of the user's is called to check that.
//
// The operator's log goes to the context's logger, to the logger in the
// manager's options or else controller-runtime's global one, and to the operator's Logs.
func Start(ctx context.Context, c *cluster.Cluster, cfg Config) (*Operator, error) {
	if (cfg.Setup == nil) == (cfg.Run == nil) || cfg.Replicas < 0 || cfg.Timeout < 0 || cfg.ProvideTimeout < 0 {
		return nil, errors.New("an operator needs either a Setup function or a Run function, and no negative Replicas, Timeout or ProvideTimeout")
	}
	if cfg.Run != nil {
		cfg.Setup = setupOf(cfg.Run)
	}
	l, err := newLifecycle(ctx, c, common{name: cfg.Name, config: cfg.RESTConfig, timeout: cfg.Timeout, partial: cfg.PartialWebhooks, allowDenied: cfg.AllowDenied})
	if err != nil {
		return nil, fmt.Errorf("starting an operator: %w", err)
	}
	m := &managers{
		lifecycle: l, cfg: cfg, patience: cmp.Or(cfg.ProvideTimeout, defaultProvideTimeout),
		replicas: make([]*replica.Replica, max(cfg.Replicas, 1)), progress: poll.NewSignal(),
	}
	if m.journal, err = journal.Open(ctx, l.logFile(), l.tap, l.cluster.Hider()); err != nil {
		return nil, errors.Join(l.explain("starting", err), l.failures.Close())
	}
	if err := l.join(ctx, m); err != nil {
		return nil, err
	}
	return &Operator{l, m}, nil
}

// setupOf makes run the only runnable of a manager, which then supplies the config, the election and the hooks.
func setupOf(run func(context.Context, *rest.Config) error) func(context.Context, manager.Manager) error {
	return func(_ context.Context, mgr manager.Manager) error {
		return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			err := run(ctx, rest.CopyConfig(mgr.GetConfig()))
			if err == nil && ctx.Err() == nil {
				return errors.New("its Run has returned before its context ended")
			}
			return err
		}))
	}
}

// Leader returns the index of the replica whose controllers run, or -1.
func (o *Operator) Leader() int {
	return slices.IndexFunc(o.managers.snapshot(), func(r *replica.Replica) bool { return r != nil && r.Leads() })
}

// StopReplica stops the i-th replica, counted from 0. If others are running, it
// returns when one of them leads.
func (o *Operator) StopReplica(ctx context.Context, i int) error {
	return o.changeReplica(ctx, "stopping", i, func(ctx context.Context) error { return o.managers.stop(ctx, []int{i}) })
}

// KillReplica ends the i-th replica as a crash would, and is no failure. If others are running, it returns
// when one of them leads, for which the lease need not expire. The replica stays down until StartReplica or Restart.
func (o *Operator) KillReplica(ctx context.Context, i int) error {
	return o.changeReplica(ctx, "killing", i, func(ctx context.Context) error {
		r := o.managers.snapshot()[i]
		if r == nil {
			return nil
		}
		ctx, cancel := poll.Within(ctx, o.timeout)
		defer cancel()
		led := r.Leads()
		o.tap.Mark(history.Crashed, fmt.Sprintf("replica %d was killed by the test", i))
		r.Kill()
		r.AwaitSilence()
		_ = o.managers.stop(ctx, []int{i}) // how a killed replica ends says nothing about it
		// The lease of our own election is released even so, since that does not go through the replica's link.
		if lease := r.Lease(); led && lease.Name != "" && lease != o.ownElection() {
			return client.IgnoreNotFound(o.cluster.Clients().CoordinationV1().Leases(lease.Namespace).Delete(ctx, lease.Name, metav1.DeleteOptions{}))
		}
		return nil
	})
}

// StartReplica starts the i-th replica again, unless it is running.
func (o *Operator) StartReplica(ctx context.Context, i int) error {
	return o.changeReplica(ctx, "starting", i, func(ctx context.Context) error {
		if isUp(o.managers.snapshot()[i]) {
			return nil
		}
		return errors.Join(o.managers.stop(ctx, []int{i}), o.bringUp(ctx, func(ctx context.Context) error { return o.managers.startSome(ctx, []int{i}) }))
	})
}

// changeReplica calls do, and returns when one of the replicas that are left leads.
func (o *Operator) changeReplica(ctx context.Context, verb string, i int, do func(context.Context) error) error {
	if n := len(o.managers.replicas); i < 0 || i >= n {
		return fmt.Errorf("%s has replicas 0 to %d, and no replica %d", o.describe(), n-1, i)
	}
	return o.change(ctx, fmt.Sprintf("%s replica %d of", verb, i), func(ctx context.Context) error {
		if err := do(ctx); err != nil {
			return err
		}
		ctx, cancel := poll.Within(ctx, o.timeout)
		defer cancel()
		return o.managers.awaitRunning(ctx)
	})
}

// StartWith has start called in place of the manager's Start. It is for a manager
// that wraps the one given to Setup, such as multicluster-runtime's, and must be
// called in Setup with its context. start must call the wrapped manager's Start.
func StartWith(setup context.Context, start func(context.Context) error) error {
	r := replica.Of(setup)
	if r == nil || start == nil {
		return errors.New("StartWith needs the context that was given to Setup, and a function")
	}
	return r.StartWith(start)
}
