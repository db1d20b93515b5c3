package settle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// informers is what the taps know of the informers that have no watch.
type informers struct {
	// returning describes an informer that can be expected to get its watch back, or is "".
	returning string
	// isSure is set if one of those is certain to try again, and latest is when the last was heard of.
	isSure bool
	latest time.Time
	// hopeless counts the informers that cannot get their watch back as things stand. Settle does not wait for them.
	hopeless int
	// failure describes an informer that keeps its operator from working, since RBAC refuses it or it cannot read its objects.
	failure error
	// allowedDenial describes an informer that RBAC refuses, of an operator with AllowDenied.
	allowedDenial error
}

// judgeInformers sorts the informers without a watch, of the operators whose goroutines we can see.
func (s *session) judgeInformers(ctx context.Context, v view) (in informers) {
	for _, m := range v {
		if m.Outside != nil && m.Agent == nil {
			continue
		}
		for _, lapse := range m.Tap.Lapses() {
			if !lapse.Exchange.Informer && lapse.Outcome == nil {
				continue // the watch was its caller's to end, and the agent shows any wait before the next
			}
			if !s.isHopeless(ctx, m, lapse) {
				in.returning, in.failure = m.String()+" "+describeLapse(lapse), cmp.Or(in.failure, s.detectUnreadable(m, lapse))
				if in.isSure = in.isSure || lapse.Sure || lapse.Outcome != nil; lapse.At.After(in.latest) {
					in.latest = lapse.At
				}
				continue
			}
			in.hopeless++
			if !lapse.Outcome.Denied() {
				continue
			}
			denial := fmt.Errorf("the cache of %s cannot follow %s, for which it needs the verbs list and watch: %s",
				m, lapse.Exchange.Resource, lapse.Outcome.Message)
			if m.AllowDenied {
				in.allowedDenial = denial
			} else {
				in.failure = denial
			}
		}
	}
	return in
}

func describeLapse(lapse tap.Lapse) string {
	text := fmt.Sprintf("has no watch on %s of %s", lapse.Exchange.Resource, lapse.Exchange.Route.Cluster())
	if lapse.Outcome != nil {
		text += fmt.Sprintf(" (%s: %s)", lapse.Outcome.Refusal(), lapse.Outcome.Message)
	}
	return text
}

// ErrUnreadable is the cause if an informer cannot decode one of its objects.
var ErrUnreadable = errors.New("its informer cannot read the list of them")

type unreadableList struct {
	at  time.Time
	err error
}

// NoteUnreadable takes the error with which an informer has failed to decode a list.
func (m *Memory) NoteUnreadable(err error) { m.unreadable.Store(&unreadableList{time.Now(), err}) }

// detectUnreadable returns an error if an informer has failed to take in a list, and its objects have not changed since.
// An informer in this process, or behind the agent, says so itself. An informer in another process shows it by listing again and again without watching.
func (s *session) detectUnreadable(m member, lapse tap.Lapse) error {
	c, resource := s.clusterOf(lapse.Exchange, m), lapse.Exchange.Resource
	if c == nil || len(lapse.Lists) == 0 {
		return nil
	}
	list, cause := lapse.Lists[len(lapse.Lists)-1], errors.New("it lists them again and again without watching, and its log should say why")
	if last := cmp.Or(m.Memory, &Memory{}).unreadable.Load(); last != nil && last.at.After(list.Sent) && lapse.Outcome == nil {
		cause = last.err
	} else if first := lapse.Lists[0]; len(lapse.Lists) == tap.UnreadLists && list.Sent.Sub(first.Sent) > 2*time.Second { // with back-offs between
		list = first
	} else {
		return nil
	}
	since, _ := c.History().Since(list.Began) // a lapse lasts for a minute at most
	if slices.ContainsFunc(since, func(r *history.Record) bool {
		return r.Change != nil && r.Change.Resource == resource || r.Request != nil && r.Request.Stored && r.Request.Resource == resource
	}) {
		return nil
	}
	return fmt.Errorf("%s sees no %s, since %w; mend or delete the object that does not fit its Go type, and have the CRD refuse such values: %w",
		m, resource, ErrUnreadable, cause)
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
