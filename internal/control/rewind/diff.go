package rewind

import (
	"bytes"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/control/store"
)

// step deletes a key, writes it, or does both in turn.
type step struct {
	key     store.Key
	remove  bool
	restore *saved
	// was and becomes describe the object now and afterwards, where known.
	was, becomes *metav1.PartialObjectMetadata
}

// diff returns the steps that lead to s.
func (r *Rewinder) diff(ctx context.Context, s State) ([]*step, error) {
	now, err := r.Etcd.Keys(ctx)
	if err != nil {
		return nil, err
	}
	var steps []*step
	present, leftAlone := make(map[store.Key]bool, len(now)), r.leftAlone()
	for _, record := range now {
		key := record.Key
		present[key] = true
		old := s[key]
		switch {
		case old != nil && old.revision == record.Revision, leftAlone(key), r.followers[key] == record.Revision:
		case old == nil && !key.In(store.APIServices):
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
	for key, old := range s {
		if !present[key] {
			steps = append(steps, &step{key: key, restore: old, becomes: old.object()})
		}
	}
	return steps, nil
}

func (r *Rewinder) compare(ctx context.Context, key store.Key, old *saved) (*step, error) {
	record, err := r.Etcd.Get(ctx, key)
	switch {
	case err != nil || record == nil && old == nil:
		return nil, err
	case record == nil:
		return &step{key: key, restore: old, becomes: old.object()}, nil
	case followsCRDs(*record):
		r.followers[key] = record.Revision
		return nil, nil
	case old == nil:
		return &step{key: key, remove: true}, nil
	case bytes.Equal(old.value, record.Value):
		old.revision = record.Revision
		return nil, nil
	}
	was, err := r.describe(ctx, *record)
	if err != nil {
		return nil, err
	}
	becomes := old.object()
	return &step{key: key, remove: isAnother(was, becomes), restore: old, was: was, becomes: becomes}, nil
}

// isAnother reports whether a change must reach informers as a deletion and an
// addition. No update gives an object another UID, or takes back its deletion.
// And the server's cache cannot decode an update from a storage version that
// the restored CRD does not have.
func isAnother(was, becomes *metav1.PartialObjectMetadata) bool {
	return was.UID != becomes.UID || was.DeletionTimestamp != nil && becomes.DeletionTimestamp == nil || was.APIVersion != becomes.APIVersion
}

func keysOf(steps []*step) (keys []store.Key) {
	for _, s := range steps {
		keys = append(keys, s.key)
	}
	slices.Sort(keys)
	return keys
}
