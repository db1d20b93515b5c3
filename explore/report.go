package explore

import (
	"github.com/steadyenv/steadyenv/internal/search/report"
)

// The result of a search is one value, which Explore, Audit and the command share.
type (
	// Report has the verdict, the findings and notes, and what was not tried.
	Report = report.Report
	// Finding is one cause of harm, with its rule, its identity and the cases that show it.
	Finding = report.Finding
)
