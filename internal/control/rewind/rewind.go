package rewind

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

const (
	writers = 32
	// passes bounds how often we undo what others write meanwhile.
	passes = 10
)

// Cluster is what a rewinder needs of its cluster.
type Cluster struct {
	Etcd   *store.Store
	Config *rest.Config
	Prover inforce.Prover
	CRDs   *crdstate.Index
	// Converting reports whether the conversion webhook is being served.
	Converting func(context.Context) bool
	// LeftAlone returns the keys that running components need as they are.
	LeftAlone func() []store.Key
	// CRDsChanged is called after a CRD has been removed or restored.
	CRDsChanged func()
}

// Rewinder rewinds one cluster. Its methods must not be called concurrently.
type Rewinder struct {
	Cluster
	followers   map[store.Key]history.Revision // revisions of the keys for which followsCRDs holds
	mapper      meta.RESTMapper
	behind      sync.Map         // of CacheMark, by resource
	kinds       sync.Map         // of metav1.APIResource, by directory
	written     history.Revision // the last revision of the last rewind
	compactable history.Revision // the value of written at the last call of Compact
}

// New returns a rewinder.
func New(c Cluster) *Rewinder {
	return &Rewinder{Cluster: c, followers: map[store.Key]history.Revision{}}
}

// Differences returns the keys in which the cluster has left the state.
func (r *Rewinder) Differences(ctx context.Context, s State) ([]store.Key, error) {
	steps, err := r.diff(ctx, s)
	return keysOf(steps), err
}

// Restless is the error for keys that are written again each time they have been undone.
type Restless []store.Key

func (keys Restless) Error() string {
	var names []string
	for _, key := range keys {
		names = append(names, string(key))
	}
	return "something keeps writing " + kube.Enumerate(names)
}

// Rewind returns when the cluster is in state s, and its caches, admission and
// authorisation agree. It returns the keys that it had to change.
func (r *Rewinder) Rewind(ctx context.Context, s State) (changed []store.Key, err error) {
	for pass := 0; ; pass++ {
		steps, err := r.diff(ctx, s)
		if err != nil || len(steps) == 0 {
			return changed, err
		}
		changed = keysOf(steps)
		if pass == passes {
			return changed, Restless(changed)
		}
		if err := r.apply(ctx, steps); err != nil {
			return changed, err
		}
	}
}

// Compact drops etcd's history up to where the rewinds had come at the previous call. It stays one call
// behind, so that a watcher that is still catching up does not lose its revision.
func (r *Rewinder) Compact(ctx context.Context) error {
	before := r.compactable
	r.compactable = r.written
	if before == 0 || before == r.written {
		return nil
	}
	return r.Etcd.Compact(ctx, before)
}

// apply carries out the steps. It removes a CRD after its objects, and restores it before them.
func (r *Rewinder) apply(ctx context.Context, steps []*step) error {
	namespaces, steps := split(steps, store.Namespaces)
	crds, others := split(steps, store.CRDs)
	if len(crds) > 0 {
		r.mapper = nil
	}
	// Namespaces go first, since admission takes 50 ms to confirm their end.
	lastNamespace, err := r.write(ctx, namespaces, r.remove)
	if err != nil {
		return err
	}
	err = catch.Parallel(ctx, func(ctx context.Context) error {
		if lastNamespace == nil {
			return nil
		}
		name, _ := lastNamespace.key.Below(store.Namespaces)
		return r.Prover.NamespaceGone(ctx, name)
	}, func(ctx context.Context) error {
		_, err := r.write(ctx, others, r.remove)
		return err
	})
	if err != nil {
		return err
	}
	if err := r.applyCRDs(ctx, crds); err != nil {
		return err
	}
	if _, err := r.write(ctx, namespaces, r.restore); err != nil {
		return err
	}
	if _, err := r.write(ctx, others, r.restore); err != nil {
		return err
	}
	return r.awaitAdmission(ctx, slices.Concat(namespaces, others))
}

func split(steps []*step, dir store.Key) (with, without []*step) {
	for _, s := range steps {
		if s.key.In(dir) {
			with = append(with, s)
		} else {
			without = append(without, s)
		}
	}
	return with, without
}

// writer performs either the deletion or the write of a step, and returns the object and the revision. The object is nil if the step has
// no such part.
type writer func(context.Context, *step) (*metav1.PartialObjectMetadata, history.Revision, error)

func (r *Rewinder) remove(ctx context.Context, s *step) (*metav1.PartialObjectMetadata, history.Revision, error) {
	if !s.remove {
		return nil, 0, nil
	}
	last, err := r.Etcd.Delete(ctx, s.key)
	if last == nil {
		return nil, 0, err
	}
	if s.was == nil {
		s.was, err = r.describe(ctx, *last)
	}
	return s.was, last.Revision, err
}

func (r *Rewinder) restore(ctx context.Context, s *step) (_ *metav1.PartialObjectMetadata, _ history.Revision, err error) {
	if s.restore == nil {
		return nil, 0, nil
	}
	s.restore.Revision, err = r.Etcd.Put(ctx, s.key, s.restore.Value)
	return s.becomes, s.restore.Revision, err
}

// write applies one half of the steps, waits for the watch caches, and returns
// the step written last. Each key has a revision of its own: a watch that is
// cut within a revision loses the rest of it.
func (r *Rewinder) write(ctx context.Context, steps []*step, do writer) (last *step, err error) {
	var mu sync.Mutex
	latest := revisions{}
	err = catch.Each(ctx, writers, steps, func(ctx context.Context, s *step) error {
		object, revision, err := do(ctx, s)
		if err != nil {
			return fmt.Errorf("writing %s: %w", s.key, err)
		}
		mu.Lock()
		defer mu.Unlock()
		if object != nil {
			kind := object.GroupVersionKind().GroupKind()
			latest[kind] = max(latest[kind], revision)
		}
		if revision > r.written {
			r.written, last = revision, s
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return last, r.awaitCaches(ctx, latest)
}

func (r *Rewinder) applyCRDs(ctx context.Context, steps []*step) error {
	if len(steps) == 0 {
		return nil
	}
	defer func() {
		r.mapper = nil
		r.kinds.Clear()
		r.CRDsChanged()
	}()
	before, err := r.CRDs.List(ctx)
	if err != nil {
		return err
	}
	indexOf := func(crd *crdstate.CRD) int {
		return slices.IndexFunc(steps, func(s *step) bool { return s.key == store.CRDs+store.Key(crd.Name) })
	}
	var removed []*crdstate.CRD
	var outdated []crdstate.Handler
	for _, crd := range before {
		switch i := indexOf(crd); {
		case i < 0:
		case steps[i].remove:
			removed = append(removed, crd)
		case steps[i].becomes.Generation != crd.Generation:
			handler := crdstate.CurrentHandler(ctx, r.Prover.Clients, crd)
			defer handler.Close()
			outdated = append(outdated, handler)
		}
	}
	if _, err := r.write(ctx, steps, r.remove); err != nil {
		return err
	}
	if err := crdstate.AwaitUnlisted(ctx, r.Prover.Clients, removed); err != nil {
		return err
	}
	if _, err := r.write(ctx, steps, r.restore); err != nil {
		return err
	}
	for _, handler := range outdated {
		handler.AwaitReplaced()
	}
	after, err := r.CRDs.List(ctx)
	if err != nil {
		return err
	}
	after = slices.DeleteFunc(after, func(crd *crdstate.CRD) bool { return !crdstate.Established(crd) || indexOf(crd) < 0 })
	return crdstate.AwaitServed(ctx, r.Prover.Clients, after)
}
