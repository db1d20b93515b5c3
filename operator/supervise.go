package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/child"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/ports"
	"github.com/steadyenv/steadyenv/internal/webhooks"
)

const (
	terminationGrace = 10 * time.Second
	// A kubelet's back-off, a hundred times faster.
	firstBackoff, lastBackoff = 100 * time.Millisecond, 3 * time.Second
)

var errStarting = errors.New("it is starting")

// start leaves a supervisor running if, and only if, the process gets ready.
func (p *Process) start(ctx context.Context) error {
	hooks, err := p.base.configured(ctx)
	if err != nil {
		return err
	}
	paths := slices.Clone(p.cmd.WebhookPaths)
	for _, hook := range hooks {
		if !p.base.partial && p.base.site.Router.ServedBy(hook.Path) == nil {
			paths = append(paths, hook.Path)
		}
	}
	backend, err := webhooks.NewRemote(p.base.site.Router.Address, ports.Address(p.webhookPort), paths)
	if err != nil {
		return err
	}
	p.update(func() { p.unready, p.over, p.lastExit = errStarting, nil, nil })
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s := &supervisor{Process: p, hooks: hooks, backend: backend}
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := failure.Call("steadyenv's supervisor", func() error { return s.supervise(life) })
		p.update(func() { p.over = err })
	}()
	p.halt = func(ctx context.Context) {
		cancel()
		<-done
		if p.current != nil {
			p.current.Stop(ctx, terminationGrace)
		}
		s.unroute(ctx)
	}
	if err := p.waitReady(ctx); err != nil {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		p.halt(ended)
		return err
	}
	return nil
}

func (p *Process) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *Process) waitReady(ctx context.Context) error {
	ctx, cancel := poll.Within(ctx, p.base.timeout)
	defer cancel()
	return poll.Until(ctx, func(context.Context) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		switch {
		case p.over != nil:
			return poll.Final(p.over)
		case p.unready == nil && !closed(p.current.Done()):
			return nil
		case p.lastExit != nil:
			return fmt.Errorf("it has been restarted %d times; %w", p.restarts, p.lastExit)
		case p.unready == nil || p.current == nil:
			return errStarting
		}
		if err := errors.Join(p.base.denials.check(), p.base.site.Died()); err != nil {
			return poll.Final(err)
		}
		return fmt.Errorf("%w; %s", p.unready, p.current.LastOutput())
	})
}

// supervisor is the kubelet of one process.
type supervisor struct {
	*Process
	hooks    []webhooks.Hook
	backend  *webhooks.Remote
	remove   func(context.Context)
	wasReady bool
}

func (s *supervisor) unroute(ctx context.Context) {
	if s.remove != nil {
		s.remove(ctx)
	}
	s.remove = nil
	s.backend.Close()
}

// supervise returns why there will be no more runs.
func (s *supervisor) supervise(ctx context.Context) error {
	for backoff := firstBackoff; ; backoff = min(2*backoff, lastBackoff) {
		process, err := s.run(ctx)
		if err != nil {
			return err
		}
		if poll.Receive(ctx, process.Done()) != nil && process.Died() == nil {
			return errStopped
		}
		s.unroute(ctx)
		exit := process.Wait()
		if !s.cmd.RestartOnExit {
			if exit != nil && s.wasReady {
				s.base.failures.Add(exit)
			}
			return cmp.Or(exit, errors.New("it was killed, and RestartOnExit is not set"))
		}
		s.update(func() { s.unready, s.lastExit = errStarting, exit })
		if poll.Pause(ctx, backoff) != nil {
			return errStopped
		}
		s.update(func() { s.restarts++ })
	}
}

// run starts the process, and returns when it is ready or has ended, or when ctx ends.
func (s *supervisor) run(ctx context.Context) (process *child.Process, err error) {
	if len(s.backend.Paths) > 0 {
		// Routed from the start, since an operator may need its own webhooks to get ready.
		if s.remove, err = s.base.site.Router.Add(ctx, s.base, s.backend, s.backend.Paths); err != nil {
			return nil, err
		}
	}
	if process, err = child.Start(s.spec); err != nil {
		return nil, err
	}
	s.update(func() { s.current, s.unready = process, errStarting })
	ctx, cancel := process.Bound(ctx)
	defer cancel()
	if err := s.awaitStable(ctx); err != nil {
		if ctx.Err() != nil {
			return process, nil
		}
		return nil, err
	}
	s.wasReady = true
	s.update(func() { s.unready, s.lastExit = nil, nil })
	return process, nil
}

func (s *supervisor) awaitStable(ctx context.Context) error {
	stableFor := cmp.Or(s.cmd.StableFor, 2*time.Second)
	var since time.Time
	return poll.Until(ctx, func(ctx context.Context) (err error) {
		defer func() {
			if err != nil && ctx.Err() == nil {
				s.update(func() { s.unready = err })
			}
		}()
		began := time.Now()
		if err = s.probe(ctx); err == nil && since.IsZero() {
			if err = s.backend.Check(ctx, s.hooks); err == nil {
				err = poll.Final(s.base.prove(ctx, s.hooks, s.backend.Serves))
			}
			if err == nil && s.backend.Serves(webhooks.ConversionPath) {
				err = poll.Final(s.base.site.ConversionServed(ctx))
			}
			since = began
		}
		if err != nil {
			since = time.Time{}
			return err
		}
		if began.Sub(since) < stableFor {
			return fmt.Errorf("it has stayed ready for less than %s", stableFor)
		}
		return nil
	})
}

func (s *supervisor) probe(ctx context.Context) error {
	if s.cmd.NoProbe {
		return nil
	}
	url := "http://" + ports.Address(s.probePort) + webhooks.CleanPath(cmp.Or(s.cmd.ReadyPath, "/readyz"))
	code, err := s.backend.Get(ctx, url)
	if err == nil && code >= 400 {
		err = fmt.Errorf("GET %s: status %d", url, code)
	}
	if err != nil {
		return fmt.Errorf("its readiness probe fails (is it listening on STEADYENV_PROBE_ADDRESS?): %w", err)
	}
	return nil
}
