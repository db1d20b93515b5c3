package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/run/journal"
	"github.com/steadyenv/steadyenv/internal/run/replica"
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
	// ProvideTimeout is how long a starting operator may take to install a CRD
	// that it watches, or to register a configured webhook; 5 s by default.
	ProvideTimeout time.Duration
}

// Operator is one or more running managers. It is safe for concurrent use.
type Operator struct {
	failureHolder
	base     *base
	cfg      Config
	journal  *journal.Journal
	lease    string
	progress poll.Signal // sent when a replica has one thing less to wait for

	mu       sync.Mutex
	replicas []*replica.Replica // nil where stopped
	starting bool
	elected  bool // a replica has used our lease
	expected []*string
}

// Start returns when the managers' caches have synced, the leader's controllers
// run, and the API server reaches every configured webhook, which every replica
// serves. No handler of the user's is called to check that.
//
// The operator's log goes to the context's logger, to the logger in the
// manager's options or else controller-runtime's global one, and to [Operator.Logs].
func Start(ctx context.Context, c *cluster.Cluster, cfg Config) (*Operator, error) {
	if cfg.Setup == nil || cfg.Replicas < 0 || cfg.Timeout < 0 || cfg.ProvideTimeout < 0 {
		return nil, errors.New("an operator needs a Setup function, and no negative Replicas, Timeout or ProvideTimeout")
	}
	b, err := newBase(ctx, c, common{cfg.Name, cfg.RESTConfig, cfg.Timeout, cfg.PartialWebhooks, cfg.AllowDenied})
	if err != nil {
		return nil, fmt.Errorf("starting an operator: %w", err)
	}
	o := &Operator{
		failureHolder: blame.Hold(b.failures), base: b, cfg: cfg, starting: true,
		lease: "steadyenv-" + rand.String(10), replicas: make([]*replica.Replica, max(cfg.Replicas, 1)), progress: poll.NewSignal(),
	}
	if o.journal, err = journal.Open(ctx, b.logFile()); err != nil {
		return nil, errors.Join(b.explain("starting", err), b.failures.Close())
	}
	if err := b.join(ctx, o.component(), func(ctx context.Context) error { return o.start(ctx, o.every()) }); err != nil {
		return nil, err
	}
	return o, nil
}

// Name returns the operator's name.
func (o *Operator) Name() string { return o.base.name }

// Err returns the operator's panics, its managers' unexpected exits, and its
// denied requests. [Operator.Stop] does not return again what Err has returned.
func (o *Operator) Err() error { return o.base.failures.Err() }

// Logs returns the last 10,000 lines that the operator logged, up to verbosity 4.
func (o *Operator) Logs() []string { return o.journal.Lines() }

// Writes returns the operator's last 10,000 writes, oldest first.
func (o *Operator) Writes() []Write { return o.base.writes() }

// Leader returns the index of the replica whose controllers run, or -1.
func (o *Operator) Leader() int {
	return slices.IndexFunc(o.snapshot(), func(r *replica.Replica) bool { return r != nil && r.Leads() })
}

// Restart stops every replica and starts all again, with new managers and new
// calls of Setup. Its failures and its log go where they did before.
func (o *Operator) Restart(ctx context.Context) error {
	return o.base.change(ctx, "restarting", func(ctx context.Context) error {
		o.update(func() { o.starting = true })
		err := o.stop(ctx, o.every())
		o.base.denials.Forget()
		return errors.Join(err, o.start(ctx, o.every()))
	})
}

// Kill ends every replica as a crash would, and is no failure. When it returns,
// nothing more that the operator sends reaches a server, and its webhooks are
// not served. It stays down, through a Reset too, until [Operator.Restart].
func (o *Operator) Kill() {
	var killing sync.WaitGroup
	for _, r := range o.current() {
		killing.Go(r.Kill)
	}
	killing.Wait()
}

// StopReplica stops the i-th replica, counted from 0. If others are running, it
// returns when one of them leads.
func (o *Operator) StopReplica(ctx context.Context, i int) error {
	return o.changeReplica(ctx, "stopping", i, func(ctx context.Context) error {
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
	return o.changeReplica(ctx, "starting", i, func(ctx context.Context) error {
		if isUp(o.snapshot()[i]) {
			return nil
		}
		return errors.Join(o.stop(ctx, []int{i}), o.start(ctx, []int{i}))
	})
}

func (o *Operator) changeReplica(ctx context.Context, verb string, i int, do func(context.Context) error) error {
	if n := len(o.replicas); i < 0 || i >= n {
		return fmt.Errorf("%s has replicas 0 to %d, and no replica %d", o.base, n-1, i)
	}
	return o.base.change(ctx, fmt.Sprintf("%s replica %d of", verb, i), do)
}

// ExpectReconcileError declares that reconciles will fail with an error that
// contains text, until done is called. [Settle] then tries such a key once
// more, and leaves it to its back-off. An empty text matches every error.
func (o *Operator) ExpectReconcileError(text string) (done func()) {
	o.update(func() { o.expected = append(o.expected, &text) })
	return func() {
		o.update(func() { o.expected = slices.DeleteFunc(o.expected, func(other *string) bool { return other == &text }) })
	}
}

// Stop waits for the managers to end. It also returns what [Operator.Err] would,
// unless Err has returned that or it has failed a test. Later calls do nothing.
func (o *Operator) Stop(ctx context.Context) error {
	return o.base.stop(ctx, o.component(), func(ctx context.Context) error {
		err := errors.Join(o.stop(ctx, o.every()), o.journal.Close())
		if o.elected {
			ctx, cancel := kube.CleanupContext(ctx)
			defer cancel()
			// A lease that outlives a dead server is no concern.
			_ = o.base.cluster.Clients().CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, o.lease, metav1.DeleteOptions{})
		}
		return err
	})
}
