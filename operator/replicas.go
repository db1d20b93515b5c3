package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/relay"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/run/hookcheck"
	"github.com/steadyenv/steadyenv/internal/run/replica"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

const defaultProvideTimeout = 5 * time.Second

func (o *Operator) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
}

func (o *Operator) snapshot() []*replica.Replica {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.replicas)
}

// current returns the replicas that have been started and not stopped.
func (o *Operator) current() []*replica.Replica {
	return slices.DeleteFunc(o.snapshot(), func(r *replica.Replica) bool { return r == nil })
}

func isUp(r *replica.Replica) bool { return r != nil && !r.HasExited() && !r.Killed() }

func (o *Operator) every() []int {
	indexes := make([]int, len(o.replicas))
	for i := range indexes {
		indexes[i] = i
	}
	return indexes
}

func (o *Operator) provideTimeout() time.Duration {
	return cmp.Or(o.cfg.ProvideTimeout, defaultProvideTimeout)
}

func (o *Operator) launch(i int) *replica.Replica {
	b := o.base
	cfg := replica.Config{
		Name: b.String(), Index: i, Several: len(o.replicas) > 1, Setup: o.cfg.Setup, Options: o.cfg.Options, Lease: o.lease, Patience: o.provideTimeout(),
		Cluster: b.cluster, Owner: b, REST: b.config, Traffic: b.traffic, Journal: o.journal, Failures: b.failures, Progress: o.progress,
	}
	if cfg.Several {
		cfg.Name = fmt.Sprintf("replica %d of %s", i, b)
	}
	r := replica.Launch(cfg)
	o.update(func() { o.replicas[i] = r })
	return r
}

// start starts the given replicas, or leaves none of them running.
func (o *Operator) start(ctx context.Context, indexes []int) (err error) {
	o.update(func() { o.starting = true })
	defer o.update(func() { o.starting = false })
	if len(indexes) == 0 {
		return nil
	}
	ctx, cancel := poll.Within(ctx, o.base.timeout)
	defer cancel()
	defer func() {
		if err == nil {
			return
		}
		if lines := o.journal.LastErrors(); errors.Is(err, context.DeadlineExceeded) && len(lines) > 0 {
			err = fmt.Errorf("%w; its last errors:\n  %s", err, strings.Join(lines, "\n  "))
		}
		err = errors.Join(err, o.stop(context.WithoutCancel(ctx), indexes))
	}()
	var started []*replica.Replica
	for _, i := range indexes {
		r := o.launch(i)
		err := r.AwaitSetup(ctx)
		if started, o.elected = append(started, r), o.elected || r.Lease().Name == o.lease; err != nil {
			return err
		}
	}
	converted := started[0].Serves(webhooks.ConversionPath)
	var hooks hookcheck.Hooks
	err = catch.Parallel(ctx, o.awaitRunning, func(ctx context.Context) (err error) {
		hooks, err = o.base.hooks.Configured(ctx)
		return err
	})
	if err != nil {
		return err
	}
	if err := o.proveWebhooks(ctx, hooks, started[0]); err != nil {
		return err
	}
	if !converted && started[0].Serves(webhooks.ConversionPath) { // registered late
		err = o.base.cluster.ConversionServed(ctx)
	}
	for _, r := range started {
		err = cmp.Or(err, r.Confirm())
	}
	return err
}

// proveWebhooks gives the operator time to register its webhooks, as one does that makes its certificates first.
func (o *Operator) proveWebhooks(ctx context.Context, hooks hookcheck.Hooks, r *replica.Replica) error {
	check := o.base.hooks
	// With PartialWebhooks nothing tells which are still to come, so only a time that was given is waited out.
	check.Partial = check.Partial && o.cfg.ProvideTimeout == 0
	patience, cancel := context.WithTimeout(ctx, o.provideTimeout())
	defer cancel()
	waited := false
	_ = poll.Until(patience, func(context.Context) error { // the checks below say what is still missing
		err := cmp.Or(poll.Final(r.StartFailure()), check.Missing(hooks, r.Serves), o.checkReplicasAlike(hooks))
		waited = waited || err != nil
		return err
	})
	if waited { // for its webhook server to start
		if err := o.awaitRunning(ctx); err != nil {
			return err
		}
	}
	if err := o.checkReplicasAlike(hooks); err != nil {
		return err
	}
	return o.base.hooks.Prove(ctx, hooks, r.Serves)
}

// checkReplicasAlike refuses a webhook that only some replicas serve. Behind a
// real Service, the others' share of its calls would fail.
func (o *Operator) checkReplicasAlike(hooks hookcheck.Hooks) error {
	replicas := o.snapshot()
	for _, hook := range hooks.Here {
		with := slices.IndexFunc(replicas, func(r *replica.Replica) bool { return isUp(r) && r.Serves(hook.Path) })
		without := slices.IndexFunc(replicas, func(r *replica.Replica) bool { return isUp(r) && !r.Serves(hook.Path) })
		if with >= 0 && without >= 0 {
			return fmt.Errorf("%s at %s is served by replica %d, but not by replica %d", hook.What, hook.Path, with, without)
		}
	}
	return nil
}

func (o *Operator) awaitRunning(ctx context.Context) error {
	return poll.UntilOn(ctx, o.progress, func(context.Context) error {
		for _, r := range o.current() {
			if !r.Confirmed() {
				if err := errors.Join(r.StartFailure(), o.base.denials.Check(), o.base.cluster.Ended()); err != nil {
					return poll.Final(err)
				}
			}
		}
		return o.notRunning()
	})
}

// notRunning returns nil if every replica that is up is ready, and one leads.
func (o *Operator) notRunning() (waiting error) {
	up, led := false, false
	for _, r := range o.current() {
		if isUp(r) || !r.Confirmed() {
			// Read first: controllers are awaited only on a replica that leads.
			up, led = true, led || r.Leads()
			waiting = errors.Join(waiting, r.Pending())
		}
	}
	if waiting == nil && up && !led {
		return fmt.Errorf("no replica of %s has been elected; does another operator hold the lease?", o.base.name)
	}
	return waiting
}

func (o *Operator) stop(ctx context.Context, indexes []int) (err error) {
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // such as t.Context() in a cleanup
	}
	ctx, cancel := poll.Within(ctx, replica.StopLimit)
	defer cancel()
	replicas := o.snapshot()
	indexes = slices.DeleteFunc(slices.Clone(indexes), func(i int) bool { return replicas[i] == nil })
	// All are told first, so that none takes over from a leader that is leaving.
	for _, i := range indexes {
		replicas[i].Cancel()
	}
	for _, i := range indexes {
		err = errors.Join(err, replicas[i].Await(ctx))
		o.update(func() { o.replicas[i] = nil })
	}
	return err
}

// managers is an [Operator] as its cluster sees it.
type managers struct {
	*base
	operator *Operator
}

func (o *Operator) component() managers { return managers{o.base, o} }

func (m managers) Stop(ctx context.Context) error { return m.operator.Stop(ctx) }

func (m managers) Pause(ctx context.Context, mode running.PauseMode) (running.Resume, error) {
	o := m.operator
	return m.pause(ctx, mode, func(ctx context.Context) (running.Resume, error) {
		replicas := o.snapshot()
		again := slices.DeleteFunc(o.every(), func(i int) bool { return replicas[i] == nil || replicas[i].Killed() })
		return func(ctx context.Context) error { return o.start(ctx, again) }, o.stop(ctx, o.every())
	})
}

func (m managers) KeysLeftAlone() (keys []store.Key) {
	for _, r := range m.operator.current() {
		if lease := r.Lease(); lease.Name != "" && isUp(r) {
			keys = append(keys, running.LeaseKeys(lease)...)
		}
	}
	return keys
}

func (m managers) Inspect() settle.Inside {
	o := m.operator
	in := settle.Inside{Traffic: m.traffic, Expects: o.expects}
	o.update(func() {
		if o.starting {
			in.Unready = fmt.Errorf("%s is starting", m.name)
		}
	})
	if in.Unready != nil {
		return in
	}
	in.Host, in.Unready = relay.Host(m.config), o.notRunning()
	for _, r := range o.current() {
		if isUp(r) {
			in.Queues, in.Goroutines = append(in.Queues, r.Queues()...), append(in.Goroutines, r.Goroutines())
			in.Unready = cmp.Or(in.Unready, r.Declared())
		}
	}
	return in
}

func (o *Operator) expects(err error) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.ContainsFunc(o.expected, func(text *string) bool { return strings.Contains(err.Error(), *text) })
}
