package framework

import (
	"context"
	"errors"
	"net/http"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// StandIn serves h on loopback as an outside service, until t ends. Give its URL to the operator.
// The calls are then in the cluster's history, Settle waits for them, faults apply to them, and
// Explore tries a lost reply and a crash at each. A panic in h fails t.
//
// A call with a reconcile's context counts as that reconcile's. Any other counts as that of the cluster's
// operator, or as the test's if there is none. So the test itself should look at its fake directly.
func StandIn(t TB, c *cluster.Cluster, h http.Handler) *fault.Service {
	t.Helper()
	rc, err := running.Of(c)
	check(t, "StandIn", err)
	s := scopeOf(t)
	s.owner.Mention(blame.Of(c))
	unknown := rc.NewTap("one of the operators", history.Operator)
	return acquire(s, func(context.Context) (*fault.Service, error) {
		service, err := fault.NewService(h, func() fault.Target {
			from := unknown
			switch operators := rc.List(history.Operator); len(operators) {
			case 0:
				from = rc.Test()
			case 1:
				from = operators[0].Observe().Tap
			}
			return actor{tapHolder: tap.NewHolder(from)}
		})
		if err == nil {
			s.owner.Own(blame.Of(service))
		}
		return service, err
	}, func(_ context.Context, service *fault.Service) error {
		return errors.Join(service.Close(), s.owner.Collect(blame.Of(service)))
	})
}

type tapHolder = tap.Holder

// actor makes a [fault.Target] of a tap.
type actor struct {
	tapHolder
	blame.Holder
}
