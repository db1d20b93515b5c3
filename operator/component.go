package operator

import (
	"context"
	"errors"
	"fmt"

	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

// component is an operator as its cluster sees it.
type component struct{ *lifecycle }

func (c component) String() string { return c.describe() }

func (c component) Observe() running.Observation {
	o := running.Observation{Tap: c.tap, Host: tap.Host(c.config), Unready: c.recovering()}
	c.runner.observe(&o)
	return o
}

// Inspect implements [settle.Observer].
func (c component) Inspect() settle.Inside { return c.runner.inspect() }

func (c component) KeysLeftAlone() []store.Key { return running.LeaseKeys(c.runner.leases()...) }

// Pause keeps others from starting or stopping the operator during a Reset, and stops it if the mode says so.
func (c component) Pause(ctx context.Context, mode running.PauseMode) (running.Resume, error) {
	if err := c.lock(ctx); errors.Is(err, ErrStopped) {
		// Stop is on its way, and its last writes must land before the Reset.
		c.stopping.Do(func() {})
		return running.NothingToResume, nil
	} else if err != nil {
		return running.NothingToResume, fmt.Errorf("waiting for %s to start or stop: %w", c, err)
	}
	again, err := running.Resume(running.NothingToResume), error(nil)
	if mode == running.Restart {
		again, err = c.halt(ctx)
	}
	return func(ctx context.Context) error {
		defer c.changing.Release()
		if c.life.Err() != nil || mode != running.Restart && c.recovering() == nil {
			return nil
		}
		return c.explain("restarting", c.bringUp(ctx, again))
	}, c.explain("stopping", err)
}

// Notes implements [running.Noter].
func (c component) Notes() (findings []string) {
	if c.skewNote != "" {
		findings = append(findings, c.skewNote)
	}
	if managers, ok := c.runner.(*managers); ok {
		findings = append(findings, managers.notes()...)
	}
	return findings
}
