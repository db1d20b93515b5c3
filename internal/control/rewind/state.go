// Package rewind returns a running cluster to an earlier state by writing to its etcd.
package rewind

import (
	"bytes"
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// State is the content of a cluster at one moment.
type State map[store.Key]*saved

// saved is one object of a state. Its exported fields are those that a kept cluster stores on disk.
type saved struct {
	Value []byte
	// Revision is the latest at which etcd is known to have held the value.
	Revision history.Revision
	// taken is the revision of the value when it was read.
	taken history.Revision
	// meta is set for a value that only the API server can read.
	meta *metav1.PartialObjectMetadata
}

func (s *saved) object() *metav1.PartialObjectMetadata {
	if s.meta != nil {
		return s.meta
	}
	return codec.MetaOrEmpty(s.Value)
}

// CaptureSince reads the cluster's present state. It reuses those objects of an earlier state that have not been written since.
// The earlier state may be nil.
func (r *Rewinder) CaptureSince(ctx context.Context, earlier State) (State, error) {
	all, err := r.Etcd.Keys(ctx)
	if err != nil {
		return nil, err
	}
	s, leftAlone := State{}, r.leftAlone()
	var written []store.Key
	for _, record := range all {
		// A namespace is left alone only for the sake of a lease in it, and so still belongs to the state.
		if old := earlier[record.Key]; old != nil && old.Revision == record.Revision {
			s[record.Key] = old
		} else if !leftAlone(record.Key) || record.Key.In(store.Namespaces) {
			written = append(written, record.Key)
		}
	}
	rest, err := r.Read(ctx, written)
	maps.DeleteFunc(rest, func(key store.Key, read *saved) bool { return followsCRDs(store.Record{Key: key, Value: read.Value}) })
	maps.Copy(s, rest)
	return s, err
}

// Read returns the present state of those of the keys that exist.
func (r *Rewinder) Read(ctx context.Context, keys []store.Key) (State, error) {
	records, err := r.Etcd.GetMany(ctx, keys)
	s := State{}
	for _, record := range records {
		object := &saved{Value: record.Value, Revision: record.Revision, taken: record.Revision}
		if err == nil && isEncrypted(record.Value) {
			object.meta, err = r.describe(ctx, record)
		}
		s[record.Key] = object
	}
	return s, err
}

// leftAlone returns a function that reports whether a key belongs to a running process, and so is no part of a state.
func (r *Rewinder) leftAlone() func(store.Key) bool {
	ofComponents := r.LeftAlone()
	return func(key store.Key) bool { return key.IsTheServers() || slices.Contains(ofComponents, key) }
}

// followsCRDs reports whether the server itself adds and removes this APIService.
func followsCRDs(record store.Record) bool {
	return record.Key.In(store.APIServices) && codec.MetaOrEmpty(record.Value).Labels["kube-aggregator.kubernetes.io/automanaged"] == "true"
}

// Changed returns s with the changes that led from before to after in another cluster.
func (s State) Changed(before, after State) State {
	s = maps.Clone(s)
	maps.DeleteFunc(s, func(key store.Key, _ *saved) bool { return before[key] != nil && after[key] == nil })
	for key, now := range after {
		if old := before[key]; old == nil || !bytes.Equal(old.Value, now.Value) {
			s[key] = &saved{Value: now.Value, meta: now.meta}
		}
	}
	return s
}
