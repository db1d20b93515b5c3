package framework

import (
	"context"
	"fmt"
	"strings"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/explore"
)

// Explore runs a scenario under every disturbance, and fails t with each finding.
// It also fails t if go test's -timeout cuts the search short, or if the plan
// in Replay no longer triggers. See [explore.Run].
func Explore(t TB, c *cluster.Cluster, s explore.Scenario) {
	t.Helper()
	var report *explore.Report
	cutShort := false
	run(t, func(ctx context.Context) (err error) {
		report, err = explore.Run(ctx, c, s)
		cutShort = ctx.Err() != nil
		return err
	})
	t.Logf("explored: %s", report)
	var failures []string
	for _, finding := range report.Findings {
		failures = append(failures, finding.String())
	}
	if cutShort && report.NotTried > 0 {
		failures = append(failures, fmt.Sprintf("go test's -timeout has left %d plans untried; raise it, or set the scenario's Timeout or MaxTrials", report.NotTried))
	}
	if s.Replay != "" && report.NotTriggered > 0 {
		failures = append(failures, fmt.Sprintf("the plan %q never triggered, so it shows nothing; explore without Replay", s.Replay))
	}
	if isGinkgo(t) && len(failures) > 0 {
		failures = []string{strings.Join(failures, "\n\n")} // its Errorf does not return
	}
	for _, failure := range failures {
		t.Errorf("%s", failure)
	}
}
