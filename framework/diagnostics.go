package framework

import (
	"flag"
	"testing"

	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/report/diagnose"
)

// guard returns the owner that diagnoses in the scope's place, or nil.
func (s *scope) guard() *blame.Owner {
	if !s.owner.Serial {
		return nil
	}
	return blame.Find(blame.GuardKey{})
}

// Diagnose reports once, before the first teardown removes the evidence.
func (s *scope) Diagnose() {
	s.t.Helper()
	if guard := s.guard(); guard != nil {
		guard.Diagnoser.Diagnose()
		return
	}
	if s.diagnosed.Swap(true) {
		return
	}
	said := s.said.All()
	if message := s.lastMessage(); message != "" {
		said = append(said, message)
	}
	if report := diagnose.Report(s.owner, s.ownDir, said...); report != "" {
		s.t.Logf("%s", report)
		diagnose.AwaitInspection(s.owner, func() string { return withheldOutput(s.t) })
	}
}

// keepTimeline saves the timeline of a test which has passed so far, if STEADYENV_TIMELINE asks for it.
func (s *scope) keepTimeline() {
	s.t.Helper()
	if s.guard() != nil || s.kept.Swap(true) {
		return
	}
	if line := diagnose.KeepTimeline(s.owner, s.ownDir); line != "" {
		s.t.Logf("%s", line)
	}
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
