package operator

import (
	"cmp"
	"context"
	"errors"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/steadyenv/steadyenv/internal/run/replica"
)

// Clock takes the context given to Setup, or to a reconciler, runnable or webhook.
// It returns real time plus what has been fast-forwarded on the operator's
// cluster. With any other context it returns the real clock.
func Clock(setup context.Context) clock.WithTickerAndDelayedExecution {
	if r := replica.Of(setup); r != nil {
		return r.Clock()
	}
	return clock.RealClock{}
}

// Busy keeps [Settle] from returning until done is called. It is for work that
// Settle cannot see, such as a goroutine that sleeps or calls another service.
// Call it before the reconcile or handler that hands over the work returns.
//
// It takes the same contexts as [Clock], and does nothing with any other. what names the work in errors.
func Busy(setup context.Context, what string) (done func()) {
	if r := replica.Of(setup); r != nil {
		return r.Busy(what)
	}
	return func() {}
}

// Adopt returns a copy of cfg whose requests count as the operator's own: [Settle]
// waits for its watches, [Operator.Writes] records its writes, and [Operator.Kill]
// cuts it off. It is for a config that does not come from the manager's, such as
// one for another cluster. If cfg sets no rate limit, the copy has none.
//
// It takes the same contexts as [Clock], and returns cfg itself with any other.
func Adopt(setup context.Context, cfg *rest.Config) *rest.Config {
	r := replica.Of(setup)
	if r == nil || cfg == nil {
		return cfg
	}
	cfg = r.Connect(cfg)
	cfg.QPS = cmp.Or(cfg.QPS, -1)
	return cfg
}

// StartWith has start called in place of the manager's Start. It is for a manager
// that wraps the one given to Setup, such as multicluster-runtime's, and must be
// called in Setup with its context. start must call the wrapped manager's Start.
func StartWith(setup context.Context, start func(context.Context) error) error {
	r := replica.Of(setup)
	if r == nil || start == nil {
		return errors.New("StartWith needs the context that was given to Setup, and a function")
	}
	return r.StartWith(start)
}
