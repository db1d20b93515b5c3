package rewind

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// revisions has the last revision written for each kind.
type revisions map[schema.GroupKind]history.Revision

// awaitCaches waits until the API server's watch caches have reached the revisions. A get with a
// resource version is answered only then. Each version of a custom kind has a cache of its own.
func (r *Rewinder) awaitCaches(ctx context.Context, latest revisions) (err error) {
	if r.mapper == nil {
		if r.mapper, err = kube.NewMapper(r.Config, r.Prover.HTTP); err != nil {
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
	return catch.Each(ctx, writers, mappings, func(ctx context.Context, m *meta.RESTMapping) error {
		mark := CacheMark{Resource: m.Resource, Revision: latest[m.GroupVersionKind.GroupKind()]}
		if m.Scope.Name() == meta.RESTScopeNameNamespace {
			mark.Namespace = inforce.Namespace
		}
		// client-go logs an error if the time runs out while it reads an answer.
		glance, cancel := context.WithTimeout(logr.NewContext(ctx, logr.Discard()), 50*time.Millisecond)
		defer cancel()
		if r.awaitCache(glance, mark) == nil {
			return nil
		}
		crds, err := r.CRDs.List(ctx)
		switch crd := crdstate.Named(crds, m.Resource.GroupResource().String()); {
		case err != nil, crd != nil && conversion.Lacks(crd, m.Resource.Version):
			return err // the cache of a version whose conversion is off never fills
		case crd != nil && crdstate.Converts(crd) && crdstate.Resource(crd) != m.Resource && !r.Converting(ctx):
			// While its conversion webhook is down, a cache retries its next event, even a deletion, for 30 s.
			r.behind.Store(m.Resource, mark)
			return nil
		}
		return r.awaitCache(ctx, mark)
	})
}

// CacheMark is a revision that a watch cache has to reach.
type CacheMark struct {
	Resource  schema.GroupVersionResource
	Namespace string
	Revision  history.Revision
}

func (r *Rewinder) awaitCache(ctx context.Context, mark CacheMark) error {
	opts := metav1.GetOptions{ResourceVersion: mark.Revision.String()}
	return poll.Until(ctx, func(ctx context.Context) error {
		_, err := r.Prover.Metadata.Resource(mark.Resource).Namespace(mark.Namespace).Get(ctx, inforce.Prefix+"none", opts)
		if err == nil || apierrors.IsNotFound(err) {
			return nil
		}
		return fmt.Errorf("the API server's cache of %s is behind: %w", mark.Resource.GroupResource(), err)
	})
}

// CatchUp waits for the caches that a rewind had to leave behind, if conversion
// is served now. It may be called at any time.
func (r *Rewinder) CatchUp(ctx context.Context) error {
	for _, mark := range r.Behind() {
		if !r.Converting(ctx) {
			break
		}
		if err := r.awaitCache(ctx, mark); err != nil {
			return err
		}
		r.Forget(mark)
	}
	return nil
}

// Behind returns the marks that [Rewinder.CatchUp] has yet to wait for.
func (r *Rewinder) Behind() (marks []CacheMark) {
	for _, mark := range r.behind.Range {
		marks = append(marks, mark.(CacheMark))
	}
	return marks
}

// Forget has [Rewinder.CatchUp] not wait for a mark, whose cache nobody reads.
func (r *Rewinder) Forget(mark CacheMark) { r.behind.CompareAndDelete(mark.Resource, mark) }

// Inherit takes over the marks of an earlier rewinder of the same servers.
func (r *Rewinder) Inherit(marks []CacheMark) {
	for _, mark := range marks {
		r.behind.Store(mark.Resource, mark)
	}
}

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
