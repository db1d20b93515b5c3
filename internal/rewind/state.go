// Package rewind returns a running cluster to an earlier state by writing to its etcd.
package rewind

import (
	"bytes"
	"context"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/wire"
)

const namespaceKeys = "namespaces/"

// LeasePrefix begins the names of the leases in kube-system that operators'
// replicas elect their leader with.
const LeasePrefix = "steadyenv-"

// leftAlone has the keys that belong to running processes, not to the state.
var leftAlone = []string{
	"masterleases/", "peerserverleases/", "leases/kube-system/apiserver-", "leases/kube-system/" + LeasePrefix,
	"configmaps/kube-system/extension-apiserver-authentication",
}

// State is the content of a cluster at one moment.
type State struct{ keys map[string]*saved }

type saved struct {
	value []byte
	// revision is the latest at which etcd is known to have held the value.
	revision int64
}

// Capture reads the cluster's present state.
func (r *Rewinder) Capture(ctx context.Context) (*State, error) {
	all, err := r.Etcd.Get(ctx, r.Prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	s := &State{keys: map[string]*saved{}}
	for _, kv := range all.Kvs {
		if key := strings.TrimPrefix(string(kv.Key), r.Prefix); !isLeftAlone(key) && !followsCRDs(key, kv.Value) {
			s.keys[key] = &saved{kv.Value, kv.ModRevision}
		}
	}
	return s, nil
}

func isLeftAlone(key string) bool {
	return slices.ContainsFunc(leftAlone, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// followsCRDs reports whether the server itself adds and removes this APIService.
func followsCRDs(key string, value []byte) bool {
	return strings.HasPrefix(key, crdstate.APIServiceKeys) && metaOf(value).Labels["kube-aggregator.kubernetes.io/automanaged"] == "true"
}

// metaOf returns empty metadata for what it cannot read, such as encrypted values.
func metaOf(value []byte) *metav1.PartialObjectMetadata {
	meta, err := wire.Meta(value)
	if err != nil {
		return &metav1.PartialObjectMetadata{}
	}
	return meta
}

// step deletes a key, writes it, or does both in turn.
type step struct {
	key     string
	remove  bool
	restore *saved
	// was and becomes describe the object now and afterwards, where known.
	was, becomes *metav1.PartialObjectMetadata
}

// diff returns the steps that lead to s.
func (r *Rewinder) diff(ctx context.Context, s *State) ([]*step, error) {
	now, err := r.Etcd.Get(ctx, r.Prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	var steps []*step
	present := make(map[string]bool, len(now.Kvs))
	for _, kv := range now.Kvs {
		key := strings.TrimPrefix(string(kv.Key), r.Prefix)
		present[key] = true
		old := s.keys[key]
		switch {
		case isLeftAlone(key), old != nil && old.revision == kv.ModRevision, r.followers[key] == kv.ModRevision:
		case old == nil && !strings.HasPrefix(key, crdstate.APIServiceKeys):
			steps = append(steps, &step{key: key, remove: true})
		default:
			step, err := r.compare(ctx, key, old)
			if err != nil {
				return nil, err
			}
			if step != nil {
				steps = append(steps, step)
			}
		}
	}
	for key, old := range s.keys {
		if !present[key] {
			steps = append(steps, &step{key: key, restore: old, becomes: metaOf(old.value)})
		}
	}
	return steps, nil
}

func (r *Rewinder) compare(ctx context.Context, key string, old *saved) (*step, error) {
	got, err := r.Etcd.Get(ctx, r.Prefix+key)
	if err != nil || len(got.Kvs) == 0 && old == nil {
		return nil, err
	}
	if len(got.Kvs) == 0 {
		return &step{key: key, restore: old, becomes: metaOf(old.value)}, nil
	}
	kv := got.Kvs[0]
	switch {
	case followsCRDs(key, kv.Value):
		r.followers[key] = kv.ModRevision
		return nil, nil
	case old == nil:
		return &step{key: key, remove: true}, nil
	case bytes.Equal(old.value, kv.Value):
		old.revision = kv.ModRevision
		return nil, nil
	}
	was, becomes := metaOf(kv.Value), metaOf(old.value)
	// Another object of the same name must reach informers as a deletion and
	// an addition. So must one that has begun to be deleted, which no update can undo.
	remove := was.UID != becomes.UID || was.DeletionTimestamp != nil && becomes.DeletionTimestamp == nil
	return &step{key: key, remove: remove, restore: old, was: was, becomes: becomes}, nil
}
