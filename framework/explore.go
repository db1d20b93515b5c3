package framework

import (
	"context"
	"fmt"
	"strings"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/explore"
)

// Explore runs a scenario under every disturbance, fails t with each finding, and logs the
// notes. It also fails t if the search has shown nothing, if go test's -timeout cuts it
// short, or if its Replay or a line of its Accept matches nothing. See [explore.Run].
func Explore(t TB, c *cluster.Cluster, s explore.Scenario) {
	t.Helper()
	searching(t, func(ctx context.Context) (*explore.Report, error) { return explore.Run(ctx, c, s) })
}

// searching tells t the result of a search.
func searching(t TB, search func(context.Context) (*explore.Report, error)) {
	t.Helper()
	var report *explore.Report
	cutShort := false
	run(t, func(ctx context.Context) (err error) {
		report, err = search(ctx)
		cutShort = ctx.Err() != nil
		return err
	})
	for _, note := range report.Notes {
		t.Logf("a note, which fails nothing: %s (%s): %s", note.Story, note.Plan, strings.Join(note.Differences, "; "))
	}
	t.Logf("searched: %s", report)
	var failures []string
	for _, finding := range report.Findings {
		failures = append(failures, finding.String())
	}
	failures = append(failures, report.Unmatched...)
	if cutShort && report.NotTried+len(report.Unconfirmed) > 0 {
		failures = append(failures, fmt.Sprintf("go test's -timeout has cut the search short, with %d plans untried; raise it, or set Timeout or MaxTrials", report.NotTried))
	}
	if isGinkgo(t) && len(failures) > 0 {
		failures = []string{strings.Join(failures, "\n\n")} // its Errorf does not return
	}
	for _, failure := range failures {
		t.Errorf("%s", failure)
	}
}
