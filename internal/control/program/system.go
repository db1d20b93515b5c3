package program

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/child"
)

// System is one of Kubernetes' own programs, and most of its [running.Component].
type System struct {
	Runner
	running.Description
	binary     string
	quiet      time.Duration
	working    atomic.Pointer[child.Process]
	held       atomic.Bool
	awaitQuiet AwaitQuiet
}

// NewSystem returns a program that has not been launched. quiet is how long it must have been silent to count as idle.
func NewSystem(c *running.Cluster, name, binary string, quiet time.Duration, awaitQuiet AwaitQuiet) *System {
	d := c.Describe()
	return &System{Description: d, binary: binary, quiet: quiet, awaitQuiet: awaitQuiet, Runner: Runner{
		Tap: c.NewTap(name, history.System), Upstream: d.Config, Kubeconfig: filepath.Join(d.Dir, name+".kubeconfig"), Context: name,
	}}
}

// Name returns the program's name.
func (s *System) Name() string { return s.Tap.Actor().Name }

// Launch starts a process with the API server's feature gates, and then with args, which can override them.
func (s *System) Launch(args []string, filter tap.Handler) (*child.Process, error) {
	shared := []string{"--secure-port=0"}
	for _, flag := range []string{"feature-gates", "emulated-version"} {
		for _, value := range s.Backing.Flags()(flag) {
			shared = append(shared, "--"+flag+"="+value)
		}
	}
	spec := child.Spec{
		Name: s.Name(), Path: s.binary, Log: filepath.Join(s.LogDir, s.Name()+".log"), Args: slices.Concat(shared, args), IsServer: true,
	}
	return s.Runner.Launch(spec, func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		return filter(x, func() (*http.Response, error) { return s.refuseWhileHeld(x, next) })
	})
}

// Confirm says that the process has got to work. From then on its death is a failure of the cluster.
func (s *System) Confirm() {
	process := s.Process()
	s.working.Store(process)
	go func() {
		if err := process.Wait(); err != nil {
			s.Failures.Add(err)
		}
	}()
}

// Working returns the process that has been confirmed and not halted, or nil.
func (s *System) Working() *child.Process { return s.working.Load() }

// Halt ends the process.
func (s *System) Halt() {
	s.working.Store(nil)
	s.Kill()
	s.AwaitEnded()
}

// Observe implements [running.Component].
func (s *System) Observe() running.Observation {
	return running.Observation{Tap: s.Tap, Outside: &running.Outside{Process: s.Working(), Quiet: s.quiet}}
}

// KeysLeftAlone is empty, since these programs write nothing during a Reset.
func (s *System) KeysLeftAlone() []store.Key { return nil }

// AwaitQuiet returns when the program behind a tap has seen every change, and is silent.
type AwaitQuiet func(context.Context, *tap.Tap) error

// holdLimit bounds each wait for a program that is held. Beyond it a restart is quicker.
const holdLimit = 2 * time.Second

// RefuseWrites refuses the program's writes until release is called, for a Reset. Most Resets only
// delete objects, which a program can follow as it follows any deletion, and that
// is much quicker than a restart. After any other, release halts it, and the caller launches it again.
func (s *System) RefuseWrites(ctx context.Context) (release func(context.Context)) {
	began := history.Now()
	s.held.Store(true)
	s.haltUnless(ctx, func(ctx context.Context) error {
		return poll.Until(ctx, func(context.Context) error {
			if slices.ContainsFunc(s.Tap.Unanswered(), func(x *tap.Exchange) bool { return x.Stores }) {
				return errors.New("a write is in flight")
			}
			return nil
		})
	})
	return func(ctx context.Context) {
		defer s.held.Store(false)
		s.haltUnless(ctx, func(ctx context.Context) error {
			if records, complete := s.Tap.History().Since(began); !complete || !canBeFollowed(records) {
				return errors.New("the program's memory may be wrong now")
			}
			// The program may have reacted to only a part of the deletions. Those writes stay refused until it has seen them all.
			return s.awaitQuiet(ctx, s.Tap)
		})
	}
}

func (s *System) haltUnless(ctx context.Context, succeeds func(context.Context) error) {
	ctx, cancel := poll.Within(ctx, holdLimit)
	defer cancel()
	if process := s.Working(); process == nil || poll.Closed(process.Done()) || succeeds(ctx) != nil {
		s.Halt()
	}
}

// refuseWhileHeld answers with a conflict, after which controllers read their caches again and event recorders give up.
func (s *System) refuseWhileHeld(x *tap.Exchange, next tap.Send) (*http.Response, error) {
	if !x.Stores || !s.held.Load() {
		return next()
	}
	return x.Refuse(metav1.Status{Status: metav1.StatusFailure, Code: http.StatusConflict, Reason: metav1.StatusReasonConflict, Message: "the cluster is being reset"}), nil
}

// canBeFollowed reports whether the records show a Reset, and one whose every change could have been a client's.
func canBeFollowed(records []*history.Record) bool {
	began := slices.IndexFunc(records, func(r *history.Record) bool { return r.Mark != nil && r.Mark.Kind == history.ResetBegan })
	return began >= 0 && !slices.ContainsFunc(records[began:], func(r *history.Record) bool { return r.Change != nil && !isOrdinary(r.Change) })
}

// unremembered are the built-in resources of which no controller remembers an earlier state, so a Reset may change them.
var unremembered = []string{"configmaps", "secrets", "leases.coordination.k8s.io", "events", "ranges", "masterleases", "peerserverleases"}

func isOrdinary(c *history.Change) bool {
	group := schema.ParseGroupResource(c.Resource).Group
	switch {
	case group == "apiextensions.k8s.io" || group == "apiregistration.k8s.io":
		return false // the kinds that it watches change
	case len(c.After) == 0 || strings.HasPrefix(c.Name, inforce.Prefix):
		return true
	case len(c.Before) == 0:
		return false // the garbage collector remembers deleted owners, and would collect the dependents that come back
	}
	before, after := codec.MetaOrEmpty(c.Before), codec.MetaOrEmpty(c.After)
	return (!store.IsBuiltIn(group) || slices.Contains(unremembered, c.Resource)) && before.UID == after.UID && before.DeletionTimestamp.Equal(after.DeletionTimestamp)
}
