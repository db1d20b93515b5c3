// Package rewind returns a running cluster to an earlier state by writing to its etcd.
package rewind

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// State is the content of a cluster at one moment.
type State map[store.Key]*saved

type saved struct {
	value []byte
	// revision is the latest at which etcd is known to have held the value.
	revision history.Revision
	// taken is the revision of the value when it was read.
	taken history.Revision
	// meta is set for a value that only the API server can read.
	meta *metav1.PartialObjectMetadata
}

func (s *saved) object() *metav1.PartialObjectMetadata {
	if s.meta != nil {
		return s.meta
	}
	return codec.MetaOrEmpty(s.value)
}

// Capture reads the cluster's present state.
func (r *Rewinder) Capture(ctx context.Context) (State, error) {
	all, err := r.Etcd.All(ctx)
	if err != nil {
		return nil, err
	}
	s, leftAlone := State{}, r.leftAlone()
	for _, record := range all {
		// A namespace is left alone only for the sake of something in it.
		if leftAlone(record.Key) && !record.Key.In(store.Namespaces) || followsCRDs(record) {
			continue
		}
		if s[record.Key], err = r.save(ctx, record); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// CaptureSince is [Rewinder.Capture] that reads only what has been written since an earlier state.
func (r *Rewinder) CaptureSince(ctx context.Context, earlier State) (State, error) {
	if earlier == nil {
		return r.Capture(ctx)
	}
	all, err := r.Etcd.Keys(ctx)
	if err != nil {
		return nil, err
	}
	s, leftAlone := State{}, r.leftAlone()
	var written []store.Key
	for _, record := range all {
		if old := earlier[record.Key]; old != nil && old.revision == record.Revision {
			s[record.Key] = old
		} else if !leftAlone(record.Key) || record.Key.In(store.Namespaces) {
			written = append(written, record.Key)
		}
	}
	rest, err := r.Read(ctx, written)
	maps.DeleteFunc(rest, func(key store.Key, read *saved) bool { return followsCRDs(store.Record{Key: key, Value: read.value}) })
	maps.Copy(s, rest)
	return s, err
}

// Records returns a state that has no encrypted objects as plain data.
func (s State) Records() (records []store.Record) {
	for key, object := range s {
		records = append(records, store.Record{Key: key, Value: object.value, Revision: object.revision})
	}
	return records
}

// StateOf is the reverse of [State.Records].
func StateOf(records []store.Record) State {
	s := State{}
	for _, r := range records {
		s[r.Key] = &saved{value: r.Value, revision: r.Revision, taken: r.Revision}
	}
	return s
}

// Read is [Rewinder.Capture] for some keys.
func (r *Rewinder) Read(ctx context.Context, keys []store.Key) (State, error) {
	var mu sync.Mutex
	s := State{}
	err := catch.Each(ctx, writers, keys, func(ctx context.Context, key store.Key) error {
		record, err := r.Etcd.Get(ctx, key)
		if record == nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		s[key], err = r.save(ctx, *record)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (r *Rewinder) save(ctx context.Context, record store.Record) (s *saved, err error) {
	s = &saved{value: record.Value, revision: record.Revision, taken: record.Revision}
	if isEncrypted(record.Value) {
		s.meta, err = r.describe(ctx, record)
	}
	return s, err
}

// leftAlone tells the keys that belong to running processes, not to the state.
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
		if old := before[key]; old == nil || !bytes.Equal(old.value, now.value) {
			s[key] = &saved{value: now.value, meta: now.meta}
		}
	}
	return s
}
