// Package ginkgoenv has what only Ginkgo suites need. Everything else is in
// package framework, which takes GinkgoT().
package ginkgoenv

import (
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
	owner         *blame.Owner
	diagnosed     sync.Once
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
		if report := diagnose.Report(g.owner, diagnose.NoOwnDir); report != "" {
			ginkgo.AddReportEntry("steadyenv", report, ginkgo.ReportEntryVisibilityFailureOrVerbose)
		}
		diagnose.Hold(g.owner)
	})
}

func (g *guardedSpec) check() {
	err := g.owner.CollectAll()
	if err != nil || ginkgo.CurrentSpecReport().Failed() {
		g.owner.Diagnoser.Diagnose()
	}
	if err != nil {
		ginkgo.Fail(err.Error())
	}
}

func (g *guardedSpec) end() {
	defer g.owner.Close()
	defer g.cancelTimeout()
	g.check()
}
