// Package ginkgoenv has what only Ginkgo suites need. Everything else is in
// package framework, which takes GinkgoT().
package ginkgoenv

import (
	"fmt"
	"slices"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"

	"github.com/steadyenv/steadyenv/internal/crash"
	"github.com/steadyenv/steadyenv/internal/diagnose"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/site"
	"github.com/steadyenv/steadyenv/internal/spec"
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
	*diagnose.Case
	diagnose func()
}

func begin() *guardedSpec {
	g := &guardedSpec{Case: diagnose.NewCase(ginkgo.CurrentSpecReport().FullText())}
	g.involveAll()
	g.diagnose = sync.OnceFunc(func() {
		g.involveAll()
		if report := g.Report(); report != "" {
			ginkgo.AddReportEntry("steadyenv", report, ginkgo.ReportEntryVisibilityFailureOrVerbose)
		}
		g.Hold()
	})
	spec.Diagnose.Store(&g.diagnose)
	return g
}

func (g *guardedSpec) involveAll() {
	for _, s := range site.Live() {
		g.Involve(s)
	}
}

func (g *guardedSpec) check() {
	err := failure.TakeSince(g.Since)
	if err != nil || ginkgo.CurrentSpecReport().Failed() {
		g.diagnose()
	}
	if err != nil {
		ginkgo.Fail(err.Error())
	}
}

func (g *guardedSpec) end() {
	defer spec.Diagnose.Store(nil)
	g.check()
}

func init() { spec.Identify = identify }

// identify gives all per-spec nodes of one attempt the same key, and any other
// node a key of its own. In an ordered container a BeforeEach may run just once.
func identify() string {
	report := ginkgo.CurrentSpecReport()
	key := fmt.Sprint(report.LeafNodeLocation, report.StartTime, report.NumAttempts)
	for i, event := range slices.Backward(report.SpecEvents) {
		if event.SpecEventType != types.SpecEventNodeStart {
			continue
		}
		perSpec := types.NodeTypeIt
		if !report.IsInOrderedContainer {
			perSpec |= types.NodeTypeBeforeEach | types.NodeTypeJustBeforeEach | types.NodeTypeJustAfterEach | types.NodeTypeAfterEach
		}
		if !event.NodeType.Is(perSpec) {
			key = fmt.Sprint(key, " node ", i)
		}
		break
	}
	return key
}
