package framework

import (
	"context"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/explore"
)

// Audit looks for an operator's bugs from its samples, and fails t with each finding.
// It also fails t if go test's -timeout cuts the audit short. See [audit.Run].
func Audit(t TB, c *cluster.Cluster, cfg audit.Config) {
	t.Helper()
	searching(t, func(ctx context.Context) (*explore.Report, error) { return audit.Run(ctx, c, cfg) })
}
