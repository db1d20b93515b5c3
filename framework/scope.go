package framework

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"

	"github.com/steadyenv/steadyenv/internal/crash"
	"github.com/steadyenv/steadyenv/internal/diagnose"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/logs"
	"github.com/steadyenv/steadyenv/internal/spec"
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

// deadlineMargin is left for reporting and cleaning up before `go test
// -timeout` ends the process without either.
const deadlineMargin = 10 * time.Second

// scope is what the calls for one test share.
type scope struct {
	t      TB
	ginkgo bool
	*diagnose.Case
	diagnosed sync.Once

	logging sync.RWMutex
	ended   bool

	mu       sync.Mutex
	owned    []*failure.Log
	used     []*failure.Log
	fixtures []func(context.Context) error
}

var scopes sync.Map // by test

func scopeOf(t TB) *scope {
	t.Helper()
	crash.Reclaim()
	kind := reflect.TypeOf(t)
	s := &scope{t: t, Case: diagnose.NewCase(t.Name())}
	s.ginkgo = kind.Kind() == reflect.Pointer && strings.HasPrefix(kind.Elem().PkgPath(), "github.com/onsi/ginkgo")
	s.OwnDir = s.ownDir
	var key any = s
	switch {
	case s.ginkgo && spec.Identify != nil:
		key = spec.Identify()
	case kind.Kind() == reflect.Pointer && !s.ginkgo:
		key = t
	}
	if known, ok := scopes.LoadOrStore(key, s); ok {
		return known.(*scope)
	}
	t.Cleanup(func() {
		scopes.Delete(key)
		s.logging.Lock()
		defer s.logging.Unlock()
		s.ended = true
	})
	return s
}

// ownDir returns the test's artifact directory, unless go test would delete it.
func (s *scope) ownDir() string {
	keeper, ok := s.t.(interface{ ArtifactDir() string })
	if !ok {
		return ""
	}
	switch s.t.(type) {
	case *testing.T, *testing.B:
		if keep := flag.Lookup("test.artifacts"); keep == nil || keep.Value.String() != "true" {
			return ""
		}
	}
	return keeper.ArtifactDir()
}

// logf drops lines once the test is over, when testing would panic.
func (s *scope) logf(format string, args ...any) {
	s.logging.RLock()
	defer s.logging.RUnlock()
	if !s.ended {
		s.t.Logf(format, args...)
	}
}

func (s *scope) logger() context.Context {
	return logr.NewContext(context.Background(), logs.Lines(0, func(line string) { s.logf("%s", line) }))
}

// must runs a call of the test's, and ends the test if it fails. The context
// is not the test's own, which ends before the cleanups.
func (s *scope) must(call func(context.Context) error) {
	s.t.Helper()
	ctx, cancel := context.WithCancelCause(s.logger())
	defer cancel(nil)
	if t, ok := s.t.(interface{ Deadline() (time.Time, bool) }); ok {
		if deadline, ok := t.Deadline(); ok {
			left := time.Until(deadline)
			defer time.AfterFunc(left-min(deadlineMargin, left/10), func() {
				cancel(fmt.Errorf("go test's -timeout is about to strike: %w", context.DeadlineExceeded))
			}).Stop()
		}
	}
	if err := call(ctx); err != nil {
		s.t.Fatalf("%v", err)
	}
}

// own makes the test the one to report a log's failures, if no other has by its end.
func (s *scope) own(log *failure.Log) {
	log.Own(s.Test)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owned = append(s.owned, log)
}

// cleanup registers teardown, with diagnostics before it if the test has
// failed. It makes one call of Errorf, last, because Ginkgo's does not return.
func (s *scope) cleanup(teardown func(context.Context) error) {
	s.t.Helper()
	s.t.Cleanup(func() {
		s.t.Helper()
		s.mu.Lock()
		pending := slices.ContainsFunc(slices.Concat(s.owned, s.used), (*failure.Log).Pending)
		s.mu.Unlock()
		if pending || s.t.Failed() {
			s.diagnose()
		}
		if err := teardown(s.logger()); err != nil {
			s.diagnose()
			s.t.Errorf("%v", err)
		}
	})
}

// diagnose reports once, before the first teardown removes the evidence.
func (s *scope) diagnose() {
	if guard := spec.Diagnose.Load(); guard != nil && s.ginkgo {
		(*guard)()
		return
	}
	s.diagnosed.Do(func() {
		if report := s.Report(); report != "" {
			s.t.Logf("%s", report)
		}
		s.Hold()
	})
}

// fixture registers the deletion of something that the test has created.
func (s *scope) fixture(remove func(context.Context) error) {
	s.t.Helper()
	s.mu.Lock()
	older := len(s.fixtures)
	s.fixtures = append(s.fixtures, remove)
	s.mu.Unlock()
	s.cleanup(func(ctx context.Context) error { return s.removeFixtures(ctx, older) })
}

// removeFixtures deletes all but the oldest n fixtures, newest first.
func (s *scope) removeFixtures(ctx context.Context, n int) error {
	s.mu.Lock()
	n = min(n, len(s.fixtures))
	due := slices.Clone(s.fixtures[n:])
	s.fixtures = s.fixtures[:n]
	s.mu.Unlock()
	var errs []error
	for _, remove := range slices.Backward(due) {
		errs = append(errs, remove(ctx))
	}
	return errors.Join(errs...)
}
