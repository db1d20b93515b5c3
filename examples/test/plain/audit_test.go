package plain_test

import (
	"testing"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func TestAudit(t *testing.T) {
	c := framework.Start(t, config())
	framework.Audit(t, c, audit.Config{
		Operator:  operator.Config{Setup: setup},
		Samples:   []string{"../../config/samples"},
		MaxTrials: 6, // the likeliest cases; leave this out to try all
	})
}
