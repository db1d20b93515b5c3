package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/locked"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/run/hookcheck"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

const defaultTimeout = 2 * time.Minute

// The errors that callers can tell apart with errors.Is.
var (
	// ErrStopped is the cause for whatever is asked of an operator after its Stop.
	ErrStopped = errors.New("it has been stopped")
	// ErrPanic matches the report of a panic. That also wraps the panic's value, if it is an error.
	ErrPanic = catch.ErrPanic
)

// Handle is an operator of either kind: an [Operator] or a [Process]. Their methods are documented there.
type Handle interface {
	fault.Target
	Name() string
	Err() error
	Logs() []string
	Writes() []Write
	Inject(fault.Fault) (*fault.Injection, error)
	ExpectReconcileError(text string) (done func())
	Kill()
	WaitReady(context.Context) error
	Restart(context.Context) error
	Stop(context.Context) error
}

// runner is what differs between managers in this process and a binary.
type runner interface {
	// start returns when the operator is ready, or leaves nothing running.
	start(context.Context) error
	// halt ends the operator gracefully. again starts what was running, and had not been killed.
	halt(context.Context) (again running.Resume, err error)
	// kill ends the operator at once. It can be called from one of the operator's own requests.
	kill()
	// awaitSilence follows kill, and returns when nothing more that the operator has sent reaches a server.
	awaitSilence()
	waitReady(context.Context) error
	observe(*running.Observation)
	inspect() settle.Inside
	// leases returns those of the elections that are going on.
	leases() []types.NamespacedName
	logs() []string
	// release frees what is left after the last halt.
	release(context.Context) error
}

var serial atomic.Int64

type (
	failureHolder = blame.Holder
	tapHolder     = tap.Holder
)

// lifecycle is the one implementation behind [Operator] and [Process].
type lifecycle struct {
	failureHolder
	tapHolder
	common
	runner   runner
	file     string // a unique name for its files
	lease    string // the name of our own election's
	cluster  *running.Cluster
	failures *blame.Log
	tap      *tap.Tap
	hooks    hookcheck.Checker
	skewNote string // set under STEADYENV_SKEW

	// changing is held through each start, stop and Reset.
	changing poll.Lock
	// life ends at Stop, and so cuts short a start that is in progress.
	life     context.Context
	end      context.CancelCauseFunc
	stopping sync.Once
	// crashing is held while a crash kills the operator, so that it cannot kill the next life.
	crashing sync.Mutex

	// expected has the texts of the reconcile errors that tests have declared.
	expected locked.List[string]

	mu sync.Mutex
	// denials has the refusals since the last restart, and deniedAgain is set once one has come twice.
	denials     []string
	deniedAgain bool
	recovery    recovery
}

// common is the fields that [Config] and [Command] share.
type common struct {
	name                 string
	config               *rest.Config
	timeout              time.Duration
	partial, allowDenied bool
	// unmarkedElections and annotate are as in the tap's configuration.
	unmarkedElections bool
	annotate          func(*tap.Exchange)
}

func newLifecycle(ctx context.Context, c *cluster.Cluster, given common) (*lifecycle, error) {
	rc, err := running.Of(c)
	if err != nil {
		return nil, err
	}
	if err := rc.Ended(); err != nil {
		return nil, fmt.Errorf("cluster %q: %w", c.Name(), err)
	}
	s, err := settings.From(ctx)
	if err != nil {
		return nil, err
	}
	n := serial.Add(1)
	l := &lifecycle{
		common: given, file: fmt.Sprintf("%s-%d", kube.Slug(cmp.Or(given.name, "operator"), 60), n),
		lease: "steadyenv-" + rand.String(10), cluster: rc, failures: blame.NewLog(ctx, blame.Of(c)), changing: poll.NewLock(),
	}
	l.name, l.timeout = cmp.Or(given.name, fmt.Sprintf("operator-%d", n)), cmp.Or(given.timeout, defaultTimeout)
	l.config = rest.CopyConfig(cmp.Or(given.config, rc.Describe().Config))
	l.tap = tap.New(tap.Config{
		Actor: history.Actor{Name: l.name, Role: history.Operator}, History: rc.History(), Failures: l.failures,
		UnmarkedElections: given.unmarkedElections, Annotate: given.annotate, Recorded: l.noteDenial, Crash: l.crash,
	})
	l.failureHolder, l.tapHolder = blame.NewHolder(l.failures), tap.NewHolder(l.tap)
	l.hooks = hookcheck.Checker{Cluster: rc, Owner: component{l}, Partial: given.partial}
	l.life, l.end = context.WithCancelCause(context.Background())
	if s.Skew {
		l.skewNote = fmt.Sprintf("watch events are skewed; STEADYENV_SKEW=%d repeats the delays, though not the whole schedule", s.SkewSeed)
		logs.Info(ctx, l.skewNote)
		_, err = l.Inject(fault.Skew{Seed: s.SkewSeed, Max: s.SkewMax})
	}
	return l, err
}

// Name returns the operator's name.
func (l *lifecycle) Name() string { return l.name }

// Err returns the operator's panics, its unexpected exits, and its denied
// requests. Stop does not return again what Err has returned.
func (l *lifecycle) Err() error { return l.failures.Err() }

// Logs returns the last 10,000 lines of all its runs. Those of an [Operator] go up to verbosity 4.
func (l *lifecycle) Logs() []string { return l.runner.logs() }

// Inject puts a fault into effect on the operator's requests, across its restarts. See [fault.Inject].
func (l *lifecycle) Inject(f fault.Fault) (*fault.Injection, error) { return fault.Inject(l, f) }

// ExpectReconcileError declares that reconciles will fail with an error that
// contains text, until done is called. [Settle] then tries such a key once
// more, and leaves it to its back-off. An empty text matches every error.
// Without the agent a binary's reconciles cannot be seen, so its errors need no declaring.
func (l *lifecycle) ExpectReconcileError(text string) (done func()) { return l.expected.Add(text) }

// Kill ends the operator as a crash would, and is no failure. When it returns, nothing
// more that the operator sends reaches a server, and its webhooks are not served. It stays
// down, through a Reset too, until Restart. A binary with RestartOnExit comes back by itself.
func (l *lifecycle) Kill() {
	l.tap.Mark(history.Crashed, "killed by the test")
	l.runner.kill()
	l.runner.awaitSilence()
}

// WaitReady returns when an operator that is being restarted after a crash or an exit is ready again.
func (l *lifecycle) WaitReady(ctx context.Context) error {
	ctx, cancel := poll.Within(ctx, l.timeout)
	defer cancel()
	err := poll.Until(ctx, func(ctx context.Context) error {
		if err := l.recovering(); err != nil {
			return err
		}
		return poll.Final(l.runner.waitReady(ctx))
	})
	if err != nil {
		return l.cluster.Hider().Wrap(fmt.Errorf("waiting for %s: %w", l.describe(), err))
	}
	return nil
}

// Restart ends the operator gracefully if it runs, starts it anew, and waits until it is
// ready. An [Operator] gets new managers and new calls of Setup. Its failures and its log go where they did before.
func (l *lifecycle) Restart(ctx context.Context) error {
	return l.change(ctx, "restarting", func(ctx context.Context) error {
		_, err := l.halt(ctx)
		return errors.Join(err, l.bringUp(ctx, l.runner.start))
	})
}

// Stop waits for the managers to end. A binary gets SIGTERM, and is killed with all that
// it started after 10 s; a panic or a data race on the way is an error. Stop also returns what
// Err would, unless Err has returned that or it has failed a test. Later calls do nothing.
func (l *lifecycle) Stop(ctx context.Context) (err error) {
	l.stopping.Do(func() {
		l.end(ErrStopped)
		_ = l.changing.Acquire(context.WithoutCancel(ctx)) // fails only if its context ends
		defer l.changing.Release()
		defer l.cluster.Leave(component{l})
		_, err = l.runner.halt(ctx)
		l.tap.Close()
		if err = errors.Join(err, l.runner.release(ctx)); err != nil {
			err = l.cluster.Hider().Wrap(fmt.Errorf("stopping %s: %w", l.describe(), err))
		}
		err = errors.Join(err, l.failures.Close())
	})
	return err
}

func (l *lifecycle) describe() string {
	return fmt.Sprintf("%s on cluster %q", l.name, l.cluster.Name())
}

func (l *lifecycle) logFile() string {
	return filepath.Join(l.cluster.Describe().LogDir, l.file+".log")
}

func (l *lifecycle) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *lifecycle) expects(err error) bool {
	return slices.ContainsFunc(l.expected.All(), func(text string) bool { return strings.Contains(err.Error(), text) })
}

// halt stops the operator for a restart, after which its denied requests count anew.
func (l *lifecycle) halt(ctx context.Context) (again running.Resume, err error) {
	defer l.update(func() { l.denials, l.deniedAgain = nil, false })
	return l.runner.halt(ctx)
}

// explain words the failure of a start, with what went wrong in the background meanwhile.
func (l *lifecycle) explain(verb string, err error) error {
	if err == nil {
		return nil
	}
	if l.skewNote != "" {
		err = fmt.Errorf("%w (%s)", err, l.skewNote)
	}
	return errors.Join(l.cluster.Hider().Wrap(fmt.Errorf("%s %s: %w", verb, l.describe(), err)), l.failures.Claim())
}

// lock waits until nobody else is starting, stopping or resetting the operator.
func (l *lifecycle) lock(ctx context.Context) error {
	ctx, cancel := poll.AlsoUntil(ctx, l.life)
	defer cancel()
	return l.changing.Acquire(ctx)
}

// change runs a start or stop under the lock.
func (l *lifecycle) change(ctx context.Context, verb string, do func(context.Context) error) error {
	if err := l.lock(ctx); err != nil {
		return fmt.Errorf("%s %s: %w", verb, l.describe(), err)
	}
	defer l.changing.Release()
	return l.explain(verb, do(ctx))
}

// join makes the operator known to its cluster, and then starts it. So a Reset or a Stop meanwhile finds it.
func (l *lifecycle) join(ctx context.Context, r runner) error {
	l.runner = r
	err := l.change(ctx, "starting", func(ctx context.Context) error {
		return l.bringUp(ctx, func(ctx context.Context) error {
			if err := l.cluster.Join(ctx, component{l}); err != nil {
				return err
			}
			return r.start(ctx)
		})
	})
	if err != nil {
		return errors.Join(err, l.Stop(context.WithoutCancel(ctx)), l.failures.Claim())
	}
	return nil
}
