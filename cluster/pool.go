package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// Pool lends clean clusters, each to one user at a time.
type Pool struct {
	config func() Config
	size   int
	loans  *semaphore.Weighted // one for each cluster that is lent or starting
	life   context.Context
	end    context.CancelCauseFunc

	mu       sync.Mutex
	idle     []*Cluster
	lent     []*Cluster
	starting sync.WaitGroup
	started  int
}

var errPoolStopped = fmt.Errorf("the pool has been stopped: %w", ErrStopped)

// NewPool returns a pool of at most size clusters, which start as they are
// needed. config is called once for each, and must return a new Env if any.
func NewPool(size int, config func() Config) *Pool {
	p := &Pool{config: config, size: size, loans: semaphore.NewWeighted(int64(size))}
	p.life, p.end = context.WithCancelCause(context.Background())
	if size < 1 {
		p.end(fmt.Errorf("a pool's size must be at least 1, not %d", size))
	}
	if config == nil {
		p.config = func() Config { return Config{} }
	}
	return p
}

// Size returns how many clusters the pool can lend at once.
func (p *Pool) Size() int { return p.size }

// Take returns a cluster in its state after Start, waiting for one if all are
// lent. Give it back with [Pool.Release].
func (p *Pool) Take(ctx context.Context) (c *Cluster, err error) {
	ctx, cancel := poll.AlsoUntil(ctx, p.life)
	defer cancel()
	queue, leave := poll.ByDefault(ctx, 30*time.Minute)
	defer leave()
	if p.loans.Acquire(queue, 1) != nil {
		return nil, fmt.Errorf("waiting for one of the pool's %d clusters: %w", p.size, context.Cause(queue))
	}
	defer func() {
		if c == nil {
			p.loans.Release(1)
		}
	}()
	for {
		idle, cfg, err := p.next()
		if err != nil {
			return nil, err
		}
		if idle == nil {
			return p.start(ctx, cfg)
		}
		died := blame.Of(idle).Peek()
		if died == nil {
			return idle, nil
		}
		p.recall(idle)
		_ = idle.Err() // this marks the death as reported, since no test was using the cluster
		if err := p.discard(ctx, idle, died); err != nil {
			return nil, err
		}
	}
}

// next lends an idle cluster, or else returns the configuration of a new one.
func (p *Pool) next() (*Cluster, Config, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := context.Cause(p.life); err != nil {
		return nil, Config{}, err
	}
	if last := len(p.idle) - 1; last >= 0 {
		c := p.idle[last]
		p.idle, p.lent = p.idle[:last], append(p.lent, c)
		return c, Config{}, nil
	}
	cfg := p.config()
	p.started++
	cfg.Name = fmt.Sprintf("%s-%d", cmp.Or(cfg.Name, "pool"), p.started)
	p.starting.Add(1)
	return nil, cfg, nil
}

func (p *Pool) start(ctx context.Context, cfg Config) (*Cluster, error) {
	defer p.starting.Done()
	r, err := resolve(ctx, cfg, nil)
	if err != nil {
		return nil, err
	}
	if r.blueprint.Existing != nil { // before anything is installed there
		return nil, fmt.Errorf("a pool must reset its clusters, which is %w", ErrAttached)
	}
	c, err := r.start(ctx)
	if err != nil {
		return nil, err
	}
	if _, refusal := c.running.Storage(); refusal != nil {
		return nil, errors.Join(fmt.Errorf("a pool must reset its clusters, which is %w", refusal), c.Stop(ctx))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent = append(p.lent, c)
	return c, nil
}

// recall takes c off the list of lent clusters, and reports whether it was there.
func (p *Pool) recall(c *Cluster) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := len(p.lent)
	p.lent = slices.DeleteFunc(p.lent, func(other *Cluster) bool { return other == c })
	return len(p.lent) < before
}

// Release stops the operators left on a cluster from [Pool.Take], resets it,
// and lends it again. One that cannot be cleaned is stopped, and will be replaced.
// The error has the death of a server, unless [Cluster.Err] has returned that or it has failed a test.
func (p *Pool) Release(ctx context.Context, c *Cluster) error {
	if !p.recall(c) {
		if p.life.Err() != nil {
			return nil // Stop has dealt with it
		}
		return errors.New("the cluster is not on loan from this pool")
	}
	defer p.loans.Release(1)
	err := running.Stop(ctx, c.running.List(history.Operator))
	if unclean := cmp.Or(err, blame.Of(c).Peek()); unclean != nil {
		return errors.Join(err, p.discard(ctx, c, unclean))
	}
	c.running.Checkpoints.Clear()
	if err := c.Reset(ctx); err != nil {
		return p.discard(ctx, c, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return c.Stop(ctx)
	}
	p.idle = append(p.idle, c)
	return nil
}

func (p *Pool) discard(ctx context.Context, c *Cluster, why error) error {
	logs.Warn(ctx, "replacing cluster %q, which cannot be cleaned: %v", c.Name(), why)
	return c.Stop(ctx)
}

// Stop stops all of the pool's clusters, lent ones too.
func (p *Pool) Stop(ctx context.Context) error {
	p.mu.Lock()
	p.end(errPoolStopped)
	p.mu.Unlock()
	p.starting.Wait()
	p.mu.Lock()
	clusters := slices.Concat(p.idle, p.lent)
	p.idle, p.lent = nil, nil
	p.mu.Unlock()
	var errs []error
	for _, c := range clusters {
		errs = append(errs, c.Stop(ctx))
	}
	return errors.Join(errs...)
}
