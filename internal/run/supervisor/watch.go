package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/run/hookcheck"
)

// watch is the supervision from one Start to its Halt.
type watch struct {
	*Supervisor
	hooks    hookcheck.Hooks
	backend  *webhooks.Remote
	remove   func(context.Context)
	wasReady bool
}

func (w *watch) unroute(ctx context.Context) {
	if w.remove != nil {
		w.remove(ctx)
	}
	w.remove = nil
	w.backend.Close()
}

// supervise returns why there will be no more runs.
func (w *watch) supervise(ctx context.Context) error {
	for backoff := firstBackoff; ; backoff = min(2*backoff, lastBackoff) {
		launched := time.Now()
		process, err := w.run(ctx)
		switch {
		case err != nil && ctx.Err() != nil:
			return errHalted
		case err != nil && w.wasReady:
			return fmt.Errorf("%s could not be restarted: %w", w.cfg.Spec.Name, err)
		case err != nil:
			return err
		case poll.Receive(ctx, process.Done()) != nil && process.Died() == nil:
			return errHalted
		}
		w.unroute(ctx)
		w.cfg.Runner.AwaitEnded()
		exit := process.Wait()
		isFirstCleanExit := backoff == firstBackoff && exit != nil && process.State().ExitCode() == 0
		if !w.cfg.RestartOnExit && (!isFirstCleanExit || !w.cfg.AllowSecondStart(ctx, launched)) {
			return cmp.Or(exit, errKilled)
		}
		w.status.Update(func(st *Status) { st.unready, st.lastExit = errStarting, exit })
		if poll.Pause(ctx, backoff) != nil {
			return errHalted
		}
		w.status.Update(func(st *Status) { st.Restarts++ })
	}
}

// run starts the process, and returns when it is ready or has ended, or when ctx ends.
func (w *watch) run(ctx context.Context) (process *child.Process, err error) {
	if len(w.backend.Paths) > 0 {
		// Routed from the start, since an operator may need its own webhooks to get ready.
		if w.remove, err = w.cfg.Hooks.Cluster.Router().Add(ctx, w.cfg.Hooks.Owner, w.backend, w.backend.Paths); err != nil {
			return nil, err
		}
	}
	if process, err = w.cfg.Runner.Launch(w.cfg.Spec, w.cfg.Filter); err != nil {
		return nil, err
	}
	w.status.Update(func(st *Status) { st.Process, st.unready = process, errStarting })
	ctx, cancel := process.Bound(ctx)
	defer cancel()
	if err := w.awaitStable(ctx); err != nil {
		if ctx.Err() != nil {
			return process, nil
		}
		return nil, err
	}
	w.wasReady = true
	w.status.Update(func(st *Status) { st.unready, st.lastExit = nil, nil })
	return process, nil
}

func (w *watch) awaitStable(ctx context.Context) error {
	stableFor := w.cfg.StableFor
	var since time.Time
	return poll.Until(ctx, func(ctx context.Context) (err error) {
		defer func() {
			if err != nil && ctx.Err() == nil {
				w.status.Update(func(st *Status) { st.unready = err })
			}
		}()
		began := time.Now()
		err = w.probe(ctx)
		if err == nil && since.IsZero() && w.cfg.Started != nil {
			err = w.cfg.Started(ctx)
		}
		if err == nil && since.IsZero() {
			err, since = w.checkWebhooks(ctx), began
		}
		if err != nil && w.cfg.Hurry != nil {
			w.cfg.Hurry(ctx)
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

// webhookGrace is how long a process that runs as deployed may be ready without ever having listened for conversions, or for
// webhooks whose failures are ignored. After that it counts as started, as on a real cluster, where its kinds' stored versions then work.
const webhookGrace = 10 * time.Second

// checkWebhooks returns nil once the API server reaches the process's webhooks.
func (w *watch) checkWebhooks(ctx context.Context) error {
	if w.firstAsked.IsZero() {
		w.firstAsked = time.Now()
	}
	if err := w.backend.Check(ctx, w.hooks.Here); err != nil {
		isNeeded := slices.ContainsFunc(w.hooks.Here, func(h webhooks.Hook) bool { return h.Required && w.backend.Serves(h.Path) })
		if w.cfg.WebhooksAsDeployed && !isNeeded && !w.hasListened && poll.Since(w.firstAsked) > webhookGrace {
			return nil
		}
		return err
	}
	w.hasListened = true
	err := w.cfg.Hooks.Prove(ctx, w.hooks, w.backend.Serves)
	if err == nil && w.backend.Serves(webhooks.ConversionPath) {
		err = w.cfg.Hooks.Cluster.ConversionServed(ctx)
	}
	return poll.Final(err)
}

func (w *watch) probe(ctx context.Context) error {
	url := w.cfg.ProbeURL
	if url == "" {
		return nil
	}
	code, err := w.backend.Get(ctx, url)
	if err == nil && code >= 400 {
		err = fmt.Errorf("GET %s: status %d", url, code)
	}
	if err != nil {
		return fmt.Errorf("its readiness probe fails (is it listening on STEADYENV_PROBE_ADDRESS, or on ProbePort?): %w", err)
	}
	return nil
}
