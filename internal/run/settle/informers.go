package settle

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// informers is what the taps know of those that have no watch.
type informers struct {
	// returning describes one that can be expected to get its watch back, or is "".
	returning string
	// hopeless counts those that cannot, as things stand. They have nothing to see.
	hopeless int
	// denied and allowedDenial describe one that RBAC refuses, of an operator without and with AllowDenied.
	denied, allowedDenial error
}

func (s *session) judgeInformers(ctx context.Context, v view) (in informers) {
	for _, m := range v {
		for _, lapse := range m.Tap.Lapses() {
			x := lapse.Exchange
			if !s.isHopeless(ctx, m, lapse) {
				in.returning = fmt.Sprintf("%s has no watch on %s of %s", m, x.Resource, x.Route.Cluster())
				if lapse.Outcome != nil {
					in.returning += fmt.Sprintf(" (%s: %s)", lapse.Outcome.Refusal(), lapse.Outcome.Message)
				}
				continue
			}
			in.hopeless++
			denial := fmt.Errorf("the cache of %s cannot follow %s, for which it needs the verbs list and watch: %s", m, x.Resource, lapse.Outcome.Message)
			switch {
			case !lapse.Outcome.Denied():
			case m.AllowDenied:
				in.allowedDenial = denial
			default:
				in.denied = denial
			}
		}
	}
	return in
}

// isHopeless reports whether an informer's last request has failed for a reason that still holds.
func (s *session) isHopeless(ctx context.Context, m member, lapse tap.Lapse) bool {
	c := s.clusterOf(lapse.Exchange, m)
	switch outcome := lapse.Outcome; {
	case outcome == nil || outcome.Fault != "":
		return false
	case c == nil:
		return true
	case outcome.Code == 0:
		return c.Backing().Unresponsive(ctx) != nil
	case outcome.Code != http.StatusForbidden && outcome.Code != http.StatusNotFound:
		return false
	}
	// A role or a CRD that has come since may let the next attempt succeed.
	since, _ := c.History().Since(lapse.Outcome.Began) // a lapse lasts for a minute at most
	return !slices.ContainsFunc(since, func(r *history.Record) bool {
		return r.Change != nil && len(r.Change.After) > 0 &&
			(strings.HasSuffix(r.Change.Resource, ".rbac.authorization.k8s.io") || strings.HasSuffix(r.Change.Resource, ".apiextensions.k8s.io"))
	})
}
