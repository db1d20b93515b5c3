package rewind

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/settle"
)

const (
	writers = 32
	// passes bounds how often we undo what others write meanwhile.
	passes = 10
)

// Cluster is what a rewinder needs of its cluster.
type Cluster struct {
	Etcd    *clientv3.Client
	Prefix  string
	Config  *rest.Config
	Clients *kube.Clients
	CRDs    *crdstate.Index
	// Converting reports whether the conversion webhook is being served.
	Converting func(context.Context) bool
}

// Rewinder rewinds one cluster. Its methods must not be called concurrently.
type Rewinder struct {
	Cluster
	followers map[string]int64 // revisions of the keys for which followsCRDs holds
	mapper    meta.RESTMapper
	behind    sync.Map // of cacheMark, by resource
	written   int64    // the last revision of the last rewind
}

// New returns a rewinder.
func New(c Cluster) *Rewinder { return &Rewinder{Cluster: c, followers: map[string]int64{}} }

// Differs reports whether the cluster has left the state.
func (r *Rewinder) Differs(ctx context.Context, s *State) (bool, error) {
	steps, err := r.diff(ctx, s)
	return len(steps) > 0, err
}

// Rewind returns when the cluster is in state s, and its caches, admission and
// authorisation agree.
func (r *Rewinder) Rewind(ctx context.Context, s *State) error {
	before := r.written
	for pass := 0; ; pass++ {
		steps, err := r.diff(ctx, s)
		if err != nil {
			return err
		}
		if len(steps) == 0 {
			break
		}
		if pass == passes {
			var keys []string
			for _, step := range steps {
				keys = append(keys, step.key)
			}
			return fmt.Errorf("something keeps writing %s; stop it first, as operator.Reset does, "+
				"or take a Checkpoint once it has settled", kube.Enumerate(keys))
		}
		if err := r.apply(ctx, steps); err != nil {
			return err
		}
	}
	if before > 0 && r.written > before {
		// Lagging one rewind spares watchers that are catching up.
		return r.compact(ctx, before)
	}
	return nil
}

// compactionKey is where API servers learn how far etcd has been compacted.
// Their watch caches then drop the states that they keep for older lists.
const compactionKey = "compact_rev_key"

// compact drops history that etcd would keep for five minutes.
func (r *Rewinder) compact(ctx context.Context, revision int64) error {
	if _, err := r.Etcd.Compact(ctx, revision); err != nil {
		return nil // the API server has compacted further
	}
	_, err := r.Etcd.Put(ctx, compactionKey, strconv.FormatInt(revision, 10))
	return err
}

// apply orders the steps so that a CRD outlives its objects and precedes them.
func (r *Rewinder) apply(ctx context.Context, steps []*step) error {
	namespaces, steps := split(steps, namespaceKeys)
	crds, others := split(steps, crdstate.Keys)
	if len(crds) > 0 {
		r.mapper = nil
	}
	// Namespaces go first, since admission takes 50 ms to confirm their end.
	lastNamespace, err := r.write(ctx, namespaces, r.remove)
	if err != nil {
		return err
	}
	err = failure.Parallel(ctx, func(ctx context.Context) error {
		if lastNamespace == nil {
			return nil
		}
		return settle.NamespaceGone(ctx, r.Clients, strings.TrimPrefix(lastNamespace.key, namespaceKeys))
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

func split(steps []*step, prefix string) (with, without []*step) {
	for _, s := range steps {
		if strings.HasPrefix(s.key, prefix) {
			with = append(with, s)
		} else {
			without = append(without, s)
		}
	}
	return with, without
}

// A writer performs its half of a step, and returns the object and the
// revision; nil if the step has no such half.
type writer func(context.Context, *step) (*metav1.PartialObjectMetadata, int64, error)

func (r *Rewinder) remove(ctx context.Context, s *step) (*metav1.PartialObjectMetadata, int64, error) {
	if !s.remove {
		return nil, 0, nil
	}
	resp, err := r.Etcd.Delete(ctx, r.Prefix+s.key, clientv3.WithPrevKV())
	if err != nil || len(resp.PrevKvs) == 0 {
		return nil, 0, err
	}
	s.was = metaOf(resp.PrevKvs[0].Value)
	return s.was, resp.Header.Revision, nil
}

func (r *Rewinder) restore(ctx context.Context, s *step) (*metav1.PartialObjectMetadata, int64, error) {
	if s.restore == nil {
		return nil, 0, nil
	}
	resp, err := r.Etcd.Put(ctx, r.Prefix+s.key, string(s.restore.value))
	if err != nil {
		return nil, 0, err
	}
	s.restore.revision = resp.Header.Revision
	return s.becomes, resp.Header.Revision, nil
}

// write applies one half of the steps, waits for the watch caches, and returns
// the step written last. Each key has a revision of its own: a watch that is
// cut within a revision loses the rest of it.
func (r *Rewinder) write(ctx context.Context, steps []*step, do writer) (last *step, err error) {
	var mu sync.Mutex
	latest := revisions{}
	err = failure.Each(ctx, writers, steps, func(ctx context.Context, s *step) error {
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
	defer func() { r.mapper = nil }()
	before, err := r.CRDs.List(ctx)
	if err != nil {
		return err
	}
	var removed []*crdstate.CRD
	var outdated []crdstate.Handler
	for _, crd := range before {
		i := slices.IndexFunc(steps, func(s *step) bool { return s.key == crdstate.Keys+crd.Name })
		switch {
		case i < 0:
		case steps[i].remove:
			removed = append(removed, crd)
		case steps[i].becomes.Generation != crd.Generation:
			handler := crdstate.CurrentHandler(ctx, r.Clients, crd)
			defer handler.Close()
			outdated = append(outdated, handler)
		}
	}
	if _, err := r.write(ctx, steps, r.remove); err != nil {
		return err
	}
	if err := crdstate.AwaitUnlisted(ctx, r.Clients, removed); err != nil {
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
	return crdstate.AwaitServed(ctx, r.Clients, slices.DeleteFunc(after, func(crd *crdstate.CRD) bool {
		return !crdstate.Established(crd) || !slices.ContainsFunc(steps, func(s *step) bool { return s.key == crdstate.Keys+crd.Name })
	}))
}
