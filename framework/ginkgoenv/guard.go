// Package ginkgoenv has what only Ginkgo suites need. Everything else is in
// package framework, which takes GinkgoT().
package ginkgoenv

import (
	"strings"
	"sync"

	"github.com/onsi/ginkgo/v2"

	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/report/crash"
	"github.com/steadyenv/steadyenv/internal/report/diagnose"
)

// Guard makes a background failure, such as an operator's panic or a dead
// server, fail the spec that was running, and attaches diagnostics to the report
// of every failed spec. A failure between or after specs fails the cleanup of
// the node that started its source. Call it once, at the top level:
//
//	var _ = ginkgoenv.Guard()
func Guard() bool {
	var current *guardedSpec
	ginkgo.BeforeEach(func() {
		crash.Reclaim()
		current = begin()
		// Registered first, this runs after the spec's other cleanups.
		ginkgo.DeferCleanup(current.end)
	})
	// The spec's fixtures are still there.
	return ginkgo.JustAfterEach(func() {
		if current != nil {
			current.check()
		}
	})
}

type guardedSpec struct {
	owner           *blame.Owner
	diagnosed, kept sync.Once
	// collected are the failures in the background that the spec is about to fail with.
	collected     error
	cancelTimeout func()
}

func begin() *guardedSpec {
	g := &guardedSpec{}
	g.owner, _ = blame.Open(blame.GuardKey{}, blame.Test{Name: ginkgo.CurrentSpecReport().FullText(), Serial: true, Diagnoser: g})
	g.owner.MentionAll()
	g.cancelTimeout = diagnose.BeforeTimeout(g.owner, nil)
	return g
}

// Diagnose attaches the diagnostics to the spec's report, once.
func (g *guardedSpec) Diagnose() {
	g.diagnosed.Do(func() {
		failure := ginkgo.CurrentSpecReport().FailureMessage()
		if g.collected != nil {
			failure = strings.TrimSpace(failure + "\n" + g.collected.Error())
		}
		report := diagnose.Report(g.owner, diagnose.NoOwnDir, ginkgo.CurrentSpecReport().FailureMessage())
		if report != "" {
			ginkgo.AddReportEntry("steadyenv", report, ginkgo.ReportEntryVisibilityFailureOrVerbose)
		}
		diagnose.AwaitInspection(g.owner, func() string { return failure + "\n" + report + "\n" })
	})
}

func (g *guardedSpec) check() {
	// An invariant of the whole suite must have seen this spec's writes.
	for _, owner := range g.owner.Enclosing() {
		if checking, ok := owner.Diagnoser.(interface{ CatchUp() }); ok {
			checking.CatchUp()
		}
	}
	g.collected = g.owner.CollectAll()
	if g.collected == nil && !ginkgo.CurrentSpecReport().Failed() {
		g.kept.Do(g.keepTimeline)
		return
	}
	g.Diagnose()
	if g.collected != nil {
		ginkgo.Fail(g.collected.Error())
	}
}

func (g *guardedSpec) keepTimeline() {
	if line := diagnose.KeepTimeline(g.owner, diagnose.NoOwnDir); line != "" {
		ginkgo.AddReportEntry("steadyenv", line)
	}
}

func (g *guardedSpec) end() {
	defer g.owner.Close()
	defer g.cancelTimeout()
	g.check()
}
