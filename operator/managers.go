package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/run/hookcheck"
	"github.com/steadyenv/steadyenv/internal/run/journal"
	"github.com/steadyenv/steadyenv/internal/run/replica"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

const defaultProvideTimeout = 5 * time.Second

// managers is the runner of an [Operator].
type managers struct {
	*lifecycle
	cfg      Config
	patience time.Duration // the ProvideTimeout, or its default
	journal  *journal.Journal
	progress poll.Signal // sent when a replica has one thing less to wait for
	settling settle.Memory
	elected  bool // a replica has used our lease
	// started is false before the first start, and from the beginning of each halt or start to the end of that start.
	started atomic.Bool
	exits   atomic.Int32

	// Guarded by the lifecycle's mutex.
	replicas []*replica.Replica // nil where stopped
}

func (m *managers) snapshot() []*replica.Replica {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.replicas)
}

// current returns the replicas that have been started and not stopped.
func (m *managers) current() []*replica.Replica {
	return slices.DeleteFunc(m.snapshot(), func(r *replica.Replica) bool { return r == nil })
}

func isUp(r *replica.Replica) bool { return r != nil && !r.HasExited() && !r.Killed() }

func (m *managers) every() (indexes []int) {
	for i := range len(m.replicas) {
		indexes = append(indexes, i)
	}
	return indexes
}

func (m *managers) launch(i int) *replica.Replica {
	cfg := replica.Config{
		Name: m.describe(), Index: i, Several: len(m.replicas) > 1, Setup: m.cfg.Setup, Options: m.cfg.Options, Lease: m.lease, Patience: m.patience,
		Cluster: m.cluster, Owner: m.hooks.Owner, REST: m.config, Tap: m.tap, Journal: m.journal, Failures: m.failures, Progress: m.progress,
		Unreadable: m.settling.NoteUnreadable,
	}
	if cfg.Several {
		cfg.Name = fmt.Sprintf("replica %d of %s", i, cfg.Name)
	}
	if m.cfg.RestartOnExit {
		cfg.Exited = m.exited
	}
	r := replica.Launch(cfg)
	m.update(func() { m.replicas[i] = r })
	return r
}

// startSome starts the given replicas, or leaves none of them running.
func (m *managers) startSome(ctx context.Context, indexes []int) (err error) {
	m.started.Store(false)
	defer m.started.Store(true)
	if len(indexes) == 0 {
		return nil
	}
	ctx, cancel := poll.Within(ctx, m.timeout)
	defer cancel()
	defer func() {
		if err == nil {
			return
		}
		if lines := m.journal.LastErrors(); errors.Is(err, context.DeadlineExceeded) && len(lines) > 0 {
			err = fmt.Errorf("%w; its last errors:\n  %s", err, strings.Join(lines, "\n  "))
		}
		err = errors.Join(err, m.stop(context.WithoutCancel(ctx), indexes))
	}()
	var started []*replica.Replica
	for _, i := range indexes {
		r := m.launch(i)
		err := r.AwaitSetup(ctx)
		started, m.elected = append(started, r), m.elected || r.Lease().Name == m.lease
		if err != nil {
			return err
		}
	}
	converted := started[0].Serves(webhooks.ConversionPath)
	var hooks hookcheck.Hooks
	err = catch.Parallel(ctx, m.awaitRunning, func(ctx context.Context) (err error) {
		hooks, err = m.hooks.Configured(ctx)
		return err
	})
	if err != nil {
		return err
	}
	if err := m.proveWebhooks(ctx, hooks, started[0]); err != nil {
		return err
	}
	if !converted && started[0].Serves(webhooks.ConversionPath) { // registered late
		err = m.cluster.ConversionServed(ctx)
	}
	for _, r := range started {
		err = cmp.Or(err, r.Confirm())
	}
	return err
}

// proveWebhooks gives the operator time to register its webhooks, as one does that makes its certificates first.
func (m *managers) proveWebhooks(ctx context.Context, hooks hookcheck.Hooks, r *replica.Replica) error {
	check := m.hooks
	// With PartialWebhooks nothing tells which are still to come, so only a time that was given is waited out.
	check.Partial = check.Partial && m.cfg.ProvideTimeout == 0
	patience, cancel := poll.Within(ctx, m.patience)
	defer cancel()
	waited := false
	_ = poll.Until(patience, func(context.Context) error { // the checks below say what is still missing
		err := cmp.Or(poll.Final(r.StartFailure()), check.Missing(hooks, r.Serves), m.checkReplicasAlike(hooks))
		waited = waited || err != nil
		return err
	})
	if waited { // for its webhook server to start
		if err := m.awaitRunning(ctx); err != nil {
			return err
		}
	}
	if err := m.checkReplicasAlike(hooks); err != nil {
		return err
	}
	return m.hooks.Prove(ctx, hooks, r.Serves)
}

// checkReplicasAlike refuses a webhook that only some replicas serve. Behind a
// real Service, the others' share of its calls would fail.
func (m *managers) checkReplicasAlike(hooks hookcheck.Hooks) error {
	replicas := m.snapshot()
	for _, hook := range hooks.Here {
		with := slices.IndexFunc(replicas, func(r *replica.Replica) bool { return isUp(r) && r.Serves(hook.Path) })
		without := slices.IndexFunc(replicas, func(r *replica.Replica) bool { return isUp(r) && !r.Serves(hook.Path) })
		if with >= 0 && without >= 0 {
			return fmt.Errorf("%s at %s is served by replica %d, but not by replica %d", hook.What, hook.Path, with, without)
		}
	}
	return nil
}

func (m *managers) awaitRunning(ctx context.Context) error {
	return poll.UntilOn(ctx, m.progress, func(context.Context) error {
		for _, r := range m.current() {
			if !r.Confirmed() {
				if err := errors.Join(r.StartFailure(), m.denied(), m.cluster.Ended()); err != nil {
					return poll.Final(err)
				}
			}
		}
		return m.notRunning()
	})
}

// notRunning returns nil if every replica that is up is ready, and one leads.
func (m *managers) notRunning() (waiting error) {
	up, led := false, false
	for _, r := range m.current() {
		if isUp(r) || !r.Confirmed() {
			// Read first: controllers are awaited only on a replica that leads.
			up, led = true, led || r.Leads()
			waiting = errors.Join(waiting, r.Pending())
		}
	}
	if waiting == nil && up && !led {
		return fmt.Errorf("no replica of %s has been elected; does another operator hold the lease?", m.name)
	}
	return waiting
}

func (m *managers) stop(ctx context.Context, indexes []int) (err error) {
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // such as t.Context() in a cleanup
	}
	ctx, cancel := poll.Within(ctx, replica.StopLimit)
	defer cancel()
	replicas := m.snapshot()
	indexes = slices.DeleteFunc(slices.Clone(indexes), func(i int) bool { return replicas[i] == nil })
	// All are told first, so that none takes over from a leader that is leaving.
	for _, i := range indexes {
		replicas[i].Cancel()
	}
	for _, i := range indexes {
		err = errors.Join(err, replicas[i].Await(ctx))
		m.update(func() { m.replicas[i] = nil })
	}
	return err
}

// maxExits is how often a manager may end by itself before that counts as a crash loop.
const maxExits = 5

func (m *managers) exited(err error) {
	if m.exits.Add(1) > maxExits {
		m.failures.Add(fmt.Errorf("%s has been restarted %d times: %w", m.describe(), maxExits, err))
		return
	}
	m.recoverFrom(err.Error())
}

func (m *managers) start(ctx context.Context) error { return m.startSome(ctx, m.every()) }

func (m *managers) halt(ctx context.Context) (running.Resume, error) {
	replicas := m.snapshot()
	again := slices.DeleteFunc(m.every(), func(i int) bool { return replicas[i] == nil || replicas[i].Killed() })
	if m.started.Store(false); m.recovering() == nil {
		m.exits.Store(0)
	}
	return func(ctx context.Context) error { return m.startSome(ctx, again) }, m.stop(ctx, m.every())
}

func (m *managers) kill() {
	for _, r := range m.current() {
		r.Kill()
	}
}

func (m *managers) awaitSilence() {
	for _, r := range m.current() {
		r.AwaitSilence()
	}
}

func (m *managers) waitReady(ctx context.Context) error {
	if !slices.ContainsFunc(m.current(), isUp) {
		return errors.New("it is not running")
	}
	return m.awaitRunning(ctx)
}

func (m *managers) logs() []string { return m.journal.Lines() }

func (m *managers) release(ctx context.Context) error {
	if m.elected {
		ctx, cancel := kube.CleanupContext(ctx)
		defer cancel()
		// A lease that outlives a dead server is no concern.
		_ = m.cluster.Clients().CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, m.lease, metav1.DeleteOptions{})
	}
	return m.journal.Close()
}

func (m *managers) leases() (leases []types.NamespacedName) {
	for _, r := range m.current() {
		if lease := r.Lease(); lease.Name != "" && isUp(r) {
			leases = append(leases, lease)
		}
	}
	return leases
}

func (m *managers) observe(seen *running.Observation) {
	if !m.started.Load() {
		seen.Unready = cmp.Or(seen.Unready, fmt.Errorf("%s is starting", m.name))
	}
	if seen.Unready == nil {
		seen.Unready = m.notRunning()
	}
}

func (m *managers) inspect() settle.Inside {
	in := settle.Inside{Expects: m.expects, AllowDenied: m.allowDenied, Memory: &m.settling}
	for _, r := range m.current() {
		if isUp(r) {
			in.Queues, in.Goroutines = append(in.Queues, r.Queues()...), append(in.Goroutines, r.Goroutines())
			in.Declared, in.Resyncs = append(in.Declared, r.Declared()...), append(in.Resyncs, r.Resyncs()...)
		}
	}
	return in
}

// notes returns the lines for a failed test's diagnostics.
func (m *managers) notes() (lines []string) {
	if m.settling.SkippedPastQueue.Load() {
		lines = append(lines, "it has a work queue of client-go's, whose delays FastForward shortens only if the queue's Clock is testhook.Clock")
	}
	for _, r := range m.current() {
		if address := r.LastCalled(); address != "" {
			lines = append(lines, "a reconcile has called "+address+"; behind framework.StandIn, such calls and their answers are in the story")
		}
	}
	return lines
}
