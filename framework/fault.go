package framework

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/report/diagnose"
)

// Proxy starts a fault proxy that closes when t ends. If t fails, the
// diagnostics have its request log.
func Proxy(t TB, upstream *rest.Config) *fault.Proxy {
	t.Helper()
	s := scopeOf(t)
	return acquire(s, func(context.Context) (*fault.Proxy, error) {
		p, err := fault.NewProxy(upstream)
		if err != nil {
			return nil, err
		}
		s.owner.Own(blame.Of(p))
		blame.Of(p).SetEvidence(diagnose.Notes{
			Subject: "proxy",
			Lines: func() []string {
				affected := slices.DeleteFunc(listed(p), func(r fault.Request) bool { return r.Fault == "" })
				return requestLines(affected[max(0, len(affected)-3):])
			},
			File: func() string { return strings.Join(requestLines(listed(p)), "\n") + "\n" },
		})
		return p, nil
	}, func(_ context.Context, p *fault.Proxy) error {
		return errors.Join(p.Close(), s.owner.Collect(blame.Of(p)))
	})
}

// listed returns the target's requests for a message, or none where [fault.Requests] would panic.
func listed(target fault.Target) []fault.Request {
	if _, err := tap.Of(target).Ledger(); err != nil {
		return nil
	}
	return fault.Requests(target)
}

func requestLines(requests []fault.Request) (lines []string) {
	for _, r := range requests {
		lines = append(lines, r.String())
	}
	return lines
}

// Inject puts a fault into effect on a proxy or an operator until t ends, or until the
// injection is removed. If it was never hit, t fails: a mistyped resource must not pass.
func Inject(t TB, p fault.Target, f fault.Fault) *fault.Injection {
	t.Helper()
	check(t, "Inject", given("proxy or operator", p))
	s := scopeOf(t)
	var note *blame.Log
	return acquire(s, func(ctx context.Context) (*fault.Injection, error) {
		i, err := fault.Inject(p, f)
		if err != nil {
			return nil, err
		}
		note = blame.NewLog(blame.WithOwner(ctx, s.owner), nil)
		note.SetEvidence(diagnose.Notes{Subject: "injected", Lines: func() []string { return []string{fmt.Sprintf("%s, hit %d times", i, i.Hits())} }})
		return i, nil
	}, func(ctx context.Context, i *fault.Injection) error {
		defer note.Close()
		err := i.Remove(ctx)
		if proxy, ok := p.(*fault.Proxy); ok {
			// An overflow is the doing of this fault, whoever started the proxy.
			err = errors.Join(err, blame.Of(proxy).Claim())
		}
		if i.Hits() == 0 && !t.Failed() && !skipped(t) {
			err = errors.Join(err, fmt.Errorf("%s was never hit; %s saw requests for %q", i, tap.Of(p).Actor().Name, resources(listed(p))))
		}
		return err
	})
}

func skipped(t TB) bool {
	skipper, ok := t.(interface{ Skipped() bool })
	return ok && skipper.Skipped()
}

func resources(requests []fault.Request) []string {
	names := sets.New[string]()
	for _, r := range requests {
		names.Insert(r.Resource)
	}
	return sets.List(names.Delete(""))
}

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
