package rewind

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/settle"
)

// revisions has the last revision written for each kind.
type revisions map[schema.GroupKind]int64

// awaitCaches uses that a get with a resource version waits for the watch
// cache to reach it. Each version of a custom kind has a cache of its own.
func (r *Rewinder) awaitCaches(ctx context.Context, latest revisions) (err error) {
	if r.mapper == nil {
		if r.mapper, err = apiutil.NewDynamicRESTMapper(r.Config, r.Clients.HTTP); err != nil {
			return err
		}
	}
	var mappings []*meta.RESTMapping
	for kind := range latest {
		if kind.Kind == "" || kind.Kind == "RangeAllocation" {
			continue // not served
		}
		found, err := r.mapper.RESTMappings(kind)
		if err != nil && !meta.IsNoMatchError(err) {
			return err
		}
		mappings = append(mappings, found...)
	}
	return failure.Each(ctx, writers, mappings, func(ctx context.Context, m *meta.RESTMapping) error {
		namespace := ""
		if m.Scope.Name() == meta.RESTScopeNameNamespace {
			namespace = settle.Namespace
		}
		opts := metav1.GetOptions{ResourceVersion: strconv.FormatInt(latest[m.GroupVersionKind.GroupKind()], 10)}
		return poll.Until(ctx, func(ctx context.Context) error {
			_, err := r.Clients.Metadata.Resource(m.Resource).Namespace(namespace).Get(ctx, settle.Prefix+"none", opts)
			if err == nil || apierrors.IsNotFound(err) {
				return nil
			}
			return fmt.Errorf("the API server's cache of %s is behind: %w", m.Resource.GroupResource(), err)
		})
	})
}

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
