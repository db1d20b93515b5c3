package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/traffic"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/run/denials"
	"github.com/steadyenv/steadyenv/internal/run/hookcheck"
)

const defaultTimeout = 2 * time.Minute

// The errors that callers can tell apart with errors.Is.
var (
	// ErrStopped is the cause for whatever is asked of an operator after its Stop.
	ErrStopped = errors.New("it has been stopped")
	// ErrPanic matches the report of a panic. That also wraps the panic's value, if it is an error.
	ErrPanic = catch.ErrPanic
)

var serial atomic.Int64

type failureHolder = blame.Holder

// base is what operators in this process and in others have in common.
type base struct {
	name     string
	file     string // a unique name for its files
	cluster  *running.Cluster
	failures *blame.Log
	settings settings.Settings
	timeout  time.Duration
	config   *rest.Config
	hooks    hookcheck.Checker
	denials  *denials.Log
	traffic  *traffic.Monitor
	skew     *fault.Proxy // set under STEADYENV_SKEW

	// changing is held through each start, stop and Reset.
	changing poll.Lock
	// life ends at Stop, and so cuts short a start that is in progress.
	life     context.Context
	end      context.CancelCauseFunc
	stopping sync.Once
}

// common is the fields that [Config] and [Command] share.
type common struct {
	name                 string
	config               *rest.Config
	timeout              time.Duration
	partial, allowDenied bool
}

func newBase(ctx context.Context, c *cluster.Cluster, given common) (*base, error) {
	rc, err := running.Of(c)
	if err != nil {
		return nil, err
	}
	if err := rc.Ended(); err != nil {
		return nil, fmt.Errorf("cluster %q: %w", c.Name(), err)
	}
	s, err := settings.Read()
	if err != nil {
		return nil, err
	}
	n := serial.Add(1)
	b := &base{
		name: cmp.Or(given.name, fmt.Sprintf("operator-%d", n)), file: fmt.Sprintf("%s-%d", kube.Slug(cmp.Or(given.name, "operator"), 60), n),
		cluster: rc, failures: blame.NewLog(ctx, blame.Of(c)), settings: s, timeout: cmp.Or(given.timeout, defaultTimeout),
		config: rest.CopyConfig(cmp.Or(given.config, rc.Describe().Config)), denials: &denials.Log{}, traffic: traffic.New(), changing: poll.NewLock(),
	}
	b.hooks = hookcheck.Checker{Cluster: rc, Owner: b, Partial: given.partial}
	b.life, b.end = context.WithCancelCause(context.Background())
	if !given.allowDenied {
		b.denials.Report = func(message string) { b.failures.Add(fmt.Errorf("%s was denied a request: %s", b, message)) }
	}
	b.config.Wrap(b.denials.Wrap)
	return b, nil
}

// Name returns the name that messages use.
func (b *base) Name() string { return b.name }

func (b *base) String() string { return fmt.Sprintf("%s on cluster %q", b.name, b.cluster.Name()) }

// Role implements [running.Component].
func (b *base) Role() running.Role { return running.UnderTest }

func (b *base) logFile() string { return filepath.Join(b.cluster.Describe().LogDir, b.file+".log") }

// applySkew puts a proxy before the operator, if STEADYENV_SKEW asks for that.
func (b *base) applySkew(ctx context.Context) (err error) {
	if !b.settings.Skew {
		return nil
	}
	if b.skew, err = fault.NewProxy(b.config); err != nil {
		return err
	}
	b.skew.AllowImpersonation()
	b.config = b.skew.RESTConfig()
	logs.Info(ctx, b.skewNote())
	_, err = b.skew.Inject(fault.Skew{Seed: b.settings.SkewSeed, Max: b.settings.SkewMax})
	return err
}

func (b *base) skewNote() string {
	return fmt.Sprintf("watch events are skewed; STEADYENV_SKEW=%d repeats the delays, though not the whole schedule", b.settings.SkewSeed)
}

// Notes implements [running.Noter].
func (b *base) Notes() (findings, writes []string) {
	if denied := b.denials.List(); len(denied) > 0 {
		findings = append(findings, "denied requests: "+kube.Enumerate(denied))
	}
	if b.settings.Skew {
		findings = append(findings, b.skewNote())
	}
	for _, w := range b.traffic.WritesAfter(0) {
		writes = append(writes, w.String())
	}
	return findings, writes
}

// explain words the failure of a start, with what went wrong in the background meanwhile.
func (b *base) explain(verb string, err error) error {
	if err == nil {
		return nil
	}
	if b.settings.Skew {
		err = fmt.Errorf("%w (%s)", err, b.skewNote())
	}
	return errors.Join(fmt.Errorf("%s %s: %w", verb, b, err), b.failures.Claim())
}

// lock waits until nobody else is starting, stopping or resetting the operator.
func (b *base) lock(ctx context.Context) error {
	ctx, cancel := poll.AlsoUntil(ctx, b.life)
	defer cancel()
	return b.changing.Acquire(ctx)
}

// change runs a start or stop under the lock.
func (b *base) change(ctx context.Context, verb string, do func(context.Context) error) error {
	if err := b.lock(ctx); err != nil {
		return fmt.Errorf("%s %s: %w", verb, b, err)
	}
	defer b.changing.Release()
	return b.untilStopped(ctx, verb, do)
}

func (b *base) untilStopped(ctx context.Context, verb string, do func(context.Context) error) error {
	ctx, cancel := poll.AlsoUntil(ctx, b.life)
	defer cancel()
	return b.explain(verb, do(ctx))
}

// join makes the operator known to its cluster, and then starts it. So a Reset or a Stop meanwhile finds it.
func (b *base) join(ctx context.Context, c running.Component, start func(context.Context) error) error {
	err := b.change(ctx, "starting", func(ctx context.Context) error {
		if err := b.cluster.Join(ctx, c); err != nil {
			return err
		}
		if err := b.applySkew(ctx); err != nil {
			return err
		}
		return start(ctx)
	})
	if err != nil {
		return errors.Join(err, c.Stop(context.WithoutCancel(ctx)), b.failures.Claim())
	}
	return nil
}

// pause holds the lock through a Reset. In a restart it calls halt, which returns what starts the operator again.
func (b *base) pause(ctx context.Context, mode running.PauseMode, halt func(context.Context) (running.Resume, error)) (running.Resume, error) {
	if err := b.lock(ctx); errors.Is(err, ErrStopped) {
		// Stop is on its way, and its last writes must land before the Reset.
		b.stopping.Do(func() {})
		return running.NothingToResume, nil
	} else if err != nil {
		return running.NothingToResume, fmt.Errorf("waiting for %s to start or stop: %w", b, err)
	}
	start, err := running.Resume(running.NothingToResume), error(nil)
	if mode == running.Restart {
		start, err = halt(ctx)
		b.denials.Forget()
	}
	return func(ctx context.Context) error {
		defer b.changing.Release()
		if b.life.Err() != nil {
			return nil
		}
		return b.untilStopped(ctx, "restarting", start)
	}, b.explain("stopping", err)
}

// stop calls halt once, under the lock, and leaves the cluster.
func (b *base) stop(ctx context.Context, c running.Component, halt func(context.Context) error) (err error) {
	b.stopping.Do(func() {
		b.end(ErrStopped)
		_ = b.changing.Acquire(context.WithoutCancel(ctx)) // fails only if its context ends
		defer b.changing.Release()
		defer b.cluster.Leave(c)
		if err = halt(ctx); b.skew != nil {
			err = errors.Join(err, b.skew.Close())
		}
		if err != nil {
			err = fmt.Errorf("stopping %s: %w", b, err)
		}
		err = errors.Join(err, b.failures.Close())
	})
	return err
}
