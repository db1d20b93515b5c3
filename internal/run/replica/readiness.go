package replica

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// fail ends a start with err, or after one records a background failure.
func (r *Replica) fail(err error) {
	r.status.Update(func(s *status) {
		if r.Confirmed() {
			r.cfg.Failures.Add(fmt.Errorf("%s: %w", r.cfg.Name, err))
		} else if s.failed == nil {
			s.failed = err
		}
	})
}

// failStart ends a start with err, and does nothing once the replica has started.
func (r *Replica) failStart(err error) {
	r.status.Update(func(s *status) {
		if !r.Confirmed() && s.failed == nil && r.life.Err() == nil {
			s.failed = err
		}
	})
}

// failStop records what went wrong while a replica that had started was being
// stopped. The usual ways of saying "I was told to stop" are no errors.
func (r *Replica) failStop(err error) {
	if err == nil || r.Killed() || errors.Is(err, http.ErrServerClosed) || errors.Is(err, net.ErrClosed) ||
		errors.Is(err, context.Canceled) || strings.HasSuffix(err.Error(), context.Canceled.Error()) {
		return
	}
	if r.Confirmed() {
		r.status.Update(func(s *status) { s.stopErr = errors.Join(s.stopErr, err) })
	}
}

// StartFailure returns why the replica cannot start, or nil.
func (r *Replica) StartFailure() error { return r.status.Load().failed }

// Confirm ends the start, unless that has failed. Later failures are reported in the background.
func (r *Replica) Confirm() (err error) {
	r.status.Update(func(s *status) {
		err = s.failed
		r.confirmed.Store(err == nil)
	})
	return err
}

// Confirmed reports whether [Replica.Confirm] has succeeded.
func (r *Replica) Confirmed() bool { return r.confirmed.Load() }

// expect makes the replica unready until the returned function is called.
func (r *Replica) expect(what string, leaderOnly bool) (done func()) {
	remove := r.starts.Add(start{what, leaderOnly})
	return func() {
		remove()
		r.cfg.Progress.Send()
	}
}

// Pending says what the replica is still waiting for, or returns nil.
func (r *Replica) Pending() error {
	leads := r.Leads()
	var waiting []string
	for _, s := range r.starts.All() {
		if leads || !s.leaderOnly {
			waiting = append(waiting, s.what)
		}
	}
	if len(waiting) > 0 {
		return fmt.Errorf("%s is waiting for %s", r.cfg.Name, strings.Join(waiting, ", "))
	}
	return nil
}

// Leads reports whether the replica's controllers run.
func (r *Replica) Leads() bool {
	mgr := r.status.Load().manager
	return mgr != nil && poll.Closed(mgr.Elected()) && !r.HasExited() && !r.Killed()
}

type cacheMarker struct{}

func (cacheMarker) Start(context.Context) error { return nil }
func (cacheMarker) NeedLeaderElection() bool    { return false }
