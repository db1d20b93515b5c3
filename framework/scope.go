package framework

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/base/locked"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/report/crash"
	"github.com/steadyenv/steadyenv/internal/report/diagnose"
)

// TB is what *testing.T, *testing.B and GinkgoT() have in common.
type TB interface {
	Helper()
	Name() string
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// scope has the state that the calls for one test share.
type scope struct {
	t               TB
	owner           *blame.Owner
	opened          chan struct{} // closed when owner is set
	diagnosed, kept atomic.Bool
	// covered is set once a cleanup that diagnoses has been registered.
	covered atomic.Bool

	printed relay

	logging sync.RWMutex
	ended   bool

	fixtures   locked.List[func(context.Context) error]
	taken      locked.List[*cluster.Pool] // once for each cluster that the test holds
	said       locked.List[string]        // the errors that the test has been given, which the story does not repeat
	invariants locked.List[*invariant]
}

// scopeOf returns the scope of t, and makes it at the first call. What is started in a scope ends with t.
func scopeOf(t TB) *scope {
	t.Helper()
	crash.Reclaim()
	if isGinkgo(t) && !ginkgoTakesCleanups() {
		// Ginkgo would end the process, with no report.
		t.Fatalf("this framework call starts something that must end with the test, but Ginkgo takes no DeferCleanup here; " +
			"call it from a setup or subject node, and not from a container's body, a DeferCleanup or a reporting node")
	}
	s := &scope{t: t, opened: make(chan struct{})}
	owner, made := blame.Open(keyOf(t), blame.Test{Name: t.Name(), Serial: isGinkgo(t), Diagnoser: s})
	if !made {
		s = owner.Diagnoser.(*scope)
		<-s.opened
		return s
	}
	s.owner = owner
	detach := s.printed.attach(t)
	close(s.opened)
	cancel := func() {}
	if s.guard() == nil {
		cancel = diagnose.BeforeTimeout(owner, t)
	}
	t.Cleanup(func() {
		cancel()
		owner.Close()
		s.end()
		detach()
	})
	return s
}

// keyOf returns what is equal for all values of t that stand for one test.
func keyOf(t TB) any {
	switch runner := blame.CurrentRunner; {
	case isGinkgo(t) && runner != nil:
		return runner.CurrentTest()
	case !isGinkgo(t) && reflect.TypeOf(t).Kind() == reflect.Pointer:
		return t
	}
	return new(int)
}

// run makes a call that starts nothing. Under Ginkgo it registers no cleanup, and so works in every kind of node.
func run(t TB, call func(context.Context) error) {
	t.Helper()
	// A test that has failed may have been diagnosed, and be in its last cleanups.
	if isGinkgo(t) || reflect.TypeOf(t).Kind() != reflect.Pointer || t.Failed() && blame.Find(t) == nil {
		s := &scope{t: t}
		defer s.end()
		s.must(call)
		return
	}
	s := scopeOf(t)
	if !s.covered.Load() {
		s.cleanup(func(context.Context) error { return nil })
	}
	s.must(call)
}

// check ends the test if a call's arguments are wrong.
func check(t TB, call string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("framework.%s: %v", call, err)
	}
}

// given returns an error if an argument is nil, or is a nil pointer in an interface.
func given(what string, argument any) error {
	if argument == nil || reflect.ValueOf(argument).IsZero() {
		return fmt.Errorf("the %s is nil", what)
	}
	return nil
}

func (s *scope) end() {
	s.logging.Lock()
	defer s.logging.Unlock()
	s.ended = true
}

// logf drops lines once the test is over, when testing would panic.
func (s *scope) logf(format string, args ...any) {
	s.logging.RLock()
	defer s.logging.RUnlock()
	if s.ended {
		return
	}
	// Logf would begin each line with this file's name.
	if t, ok := s.t.(*testing.T); ok {
		_, _ = fmt.Fprintf(t.Output(), format+"\n", args...) // it cannot fail
		return
	}
	s.t.Logf(format, args...)
}

func (s *scope) logger() context.Context {
	ctx := logr.NewContext(context.Background(), logs.Lines(0, func(line string) { s.logf("%s", line) }))
	if isGinkgo(s.t) {
		return logs.WithSharedOutput(ctx) // a suite's logger writes to GinkgoWriter, as t does
	}
	return ctx
}

// must runs a call of the test's, and ends the test if it fails. The context
// is not the test's own, which ends before the cleanups.
func (s *scope) must(call func(context.Context) error) {
	s.t.Helper()
	ctx, showProgress := logs.HoldProgress(s.logger())
	defer time.AfterFunc(logs.SlowCall, showProgress).Stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if at, ok := diagnose.LastMoment(s.t); ok {
		defer time.AfterFunc(time.Until(at), func() {
			cancel(fmt.Errorf("go test's -timeout is about to strike: %w", context.DeadlineExceeded))
		}).Stop()
	}
	if err := call(ctx); err != nil {
		showProgress()
		s.said.Add(err.Error())
		s.t.Fatalf("%v", err)
	}
}

// cleanup registers teardown, with diagnostics before it if the test has
// failed. It makes one call of Errorf, last, because Ginkgo's does not return.
func (s *scope) cleanup(teardown func(context.Context) error) {
	s.t.Helper()
	s.covered.Store(true)
	s.t.Cleanup(func() {
		s.t.Helper()
		s.endInvariants()
		switch {
		case s.owner.Failures() != nil, s.t.Failed() && !s.owner.IsExplained():
			s.Diagnose()
		case !s.t.Failed():
			s.keepTimeline()
		}
		if err := teardown(s.logger()); err != nil {
			s.Diagnose()
			s.t.Errorf("%v", err)
		}
	})
}

// acquire registers release before it calls get. Ginkgo abandons a node that is
// interrupted or times out, and then runs the cleanups; get is cancelled and
// awaited, so that nothing it starts is left.
func acquire[T any](s *scope, get func(context.Context) (T, error), release func(context.Context, T) error) T {
	s.t.Helper()
	var got T
	failed := errors.New("not acquired")
	abandoned, abandon := context.WithCancel(context.Background())
	done := make(chan struct{})
	s.cleanup(func(ctx context.Context) error {
		abandon()
		if <-done; failed != nil {
			return nil
		}
		return release(ctx, got)
	})
	s.must(func(ctx context.Context) error {
		defer close(done)
		ctx, cancel := poll.AlsoUntil(ctx, abandoned)
		defer cancel()
		got, failed = get(ctx)
		if abandoned.Err() != nil {
			return nil // a failure now would land on another node
		}
		return failed
	})
	return got
}
