package rewind

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// awaitAdmission returns when admission and authorisation have seen the steps.
func (r *Rewinder) awaitAdmission(ctx context.Context, steps []*step) error {
	touched := slices.DeleteFunc(inforce.Resources(), func(resource schema.GroupResource) bool {
		dir := store.Dir(resource)
		return !slices.ContainsFunc(steps, func(s *step) bool { return s.key.In(dir) })
	})
	if err := r.Prover.Await(ctx, touched...); err != nil {
		return err
	}
	relabelled := slices.DeleteFunc(slices.Clone(steps), func(s *step) bool {
		return !s.key.In(store.Namespaces) || s.was == nil || s.becomes == nil || s.becomes.DeletionTimestamp != nil ||
			s.was.DeletionTimestamp == nil && maps.Equal(s.was.Labels, s.becomes.Labels)
	})
	return catch.Each(ctx, -1, relabelled, func(ctx context.Context, s *step) error {
		return r.Prover.NamespaceIs(ctx, s.becomes.Name, s.becomes.Labels, s.was.Labels)
	})
}
