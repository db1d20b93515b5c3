package rewind

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/settle"
)

// admission has the proof for each kind that admission or authorisation reads,
// by the prefixes of its keys.
var admission = []struct {
	prefixes []string
	await    func(context.Context, *kube.Clients) error
}{
	{[]string{"roles/", "rolebindings/", "clusterroles/", "clusterrolebindings/"}, settle.RBAC},
	{[]string{"validatingadmissionpolicies/", "validatingadmissionpolicybindings/"}, settle.Policies},
	{[]string{"resourcequotas/"}, settle.Quotas},
	{[]string{"limitranges/"}, settle.LimitRanges},
	{[]string{"priorityclasses/"}, settle.PriorityClasses},
}

func (r *Rewinder) awaitAdmission(ctx context.Context, steps []*step) error {
	touched := func(prefixes ...string) bool {
		return slices.ContainsFunc(steps, func(s *step) bool {
			return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s.key, prefix) })
		})
	}
	// Webhooks come first: a stale one could refuse the other probes.
	if touched("mutatingwebhookconfigurations/") {
		if err := settle.Mutating(ctx, r.Clients); err != nil {
			return err
		}
	}
	if touched("validatingwebhookconfigurations/") {
		if err := settle.Validating(ctx, r.Clients); err != nil {
			return err
		}
	}
	var waits []func(context.Context) error
	for _, a := range admission {
		if touched(a.prefixes...) {
			waits = append(waits, func(ctx context.Context) error { return a.await(ctx, r.Clients) })
		}
	}
	for _, s := range steps {
		if !strings.HasPrefix(s.key, namespaceKeys) || s.was == nil || s.becomes == nil || s.becomes.DeletionTimestamp != nil {
			continue
		}
		if s.was.DeletionTimestamp != nil || !maps.Equal(s.was.Labels, s.becomes.Labels) {
			waits = append(waits, func(ctx context.Context) error {
				return settle.NamespaceIs(ctx, r.Clients, s.becomes.Name, s.becomes.Labels, s.was.Labels)
			})
		}
	}
	return failure.Parallel(ctx, waits...)
}
