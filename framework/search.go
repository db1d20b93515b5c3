package framework

import (
	"context"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/explore"
)

// Explore runs a scenario under every disturbance, fails t with each finding, and logs the
// notes. It also fails t if the search has shown nothing, if a deadline such as go test's -timeout cuts it
// short, or if its Replay or a line of its Accept matches nothing. See [explore.Run].
func Explore(t TB, c *cluster.Cluster, s explore.Scenario) {
	t.Helper()
	searching(t, func(ctx context.Context) (*explore.Report, error) { return explore.Run(ctx, c, s) })
}

// searching tells t the result of a search.
func searching(t TB, search func(context.Context) (*explore.Report, error)) {
	t.Helper()
	var report *explore.Report
	var failure error
	run(t, func(ctx context.Context) error {
		report, failure = search(ctx)
		return nil
	})
	for _, note := range report.Notes {
		t.Logf("a note, which fails nothing: %s (%s): %s", note.Story, note.Plan, strings.Join(note.Differences, "; "))
	}
	t.Logf("searched: %s", report)
	var failures []string
	for _, finding := range report.Findings {
		failures = append(failures, finding.String())
	}
	if failure != nil {
		failures = append(failures, failure.Error())
	} else {
		failures = slices.Concat(failures, report.Unjudged, report.Unmatched)
	}
	if isGinkgo(t) && len(failures) > 0 {
		failures = []string{strings.Join(failures, "\n\n")} // its Errorf does not return
	}
	for _, failure := range failures {
		t.Errorf("%s", failure)
	}
}

// Audit looks for an operator's bugs from its samples, and fails t with each finding.
// It also fails t if go test's -timeout cuts the audit short. See [audit.Run].
func Audit(t TB, c *cluster.Cluster, cfg audit.Config) {
	t.Helper()
	searching(t, func(ctx context.Context) (*explore.Report, error) { return audit.Run(ctx, c, cfg) })
}
