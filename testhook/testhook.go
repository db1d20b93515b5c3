// Package testhook has the calls with which an operator's own code tells a test
// what it cannot see. They are safe in production, where they do nothing, and
// importing them links none of steadyenv's test machinery.
//
// Each takes the context that was given to the operator's Setup, or to a
// reconciler, runnable or webhook. Any other context stands for production.
package testhook

import (
	"cmp"
	"context"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/steadyenv/steadyenv/internal/base/harness"
)

// Clock returns real time plus what the test has fast-forwarded on the operator's
// cluster. In production it returns the real clock.
func Clock(ctx context.Context) clock.WithTickerAndDelayedExecution {
	if h := harness.Of(ctx); h != nil {
		return h.Clock()
	}
	return clock.RealClock{}
}

// Busy keeps Settle from returning until done is called. It is for work that
// Settle cannot see, such as a goroutine that sleeps for long. Call it before the
// reconcile or handler that hands over the work returns. what names the work in errors.
func Busy(ctx context.Context, what string) (done func()) {
	if h := harness.Of(ctx); h != nil {
		return h.Busy(what)
	}
	return func() {}
}

// Adopt returns a copy of cfg whose requests count as the operator's own: Settle
// waits for its watches, the history records its requests, and a kill cuts it off.
// It is for a config that does not come from the manager's, such as one for another
// cluster. If cfg sets no rate limit, the copy has none. In production it returns cfg itself.
func Adopt(ctx context.Context, cfg *rest.Config) *rest.Config {
	h := harness.Of(ctx)
	if h == nil || cfg == nil {
		return cfg
	}
	cfg = h.Connect(cfg)
	cfg.QPS = cmp.Or(cfg.QPS, -1)
	return cfg
}
