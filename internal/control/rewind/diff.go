package rewind

import (
	"bytes"
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/control/store"
)

// step is the work for one key: its deletion, a write of its saved value, or both in turn.
type step struct {
	key     store.Key
	remove  bool
	restore *saved
	// was and becomes describe the object now and afterwards, where known.
	was, becomes *metav1.PartialObjectMetadata
}

// diff returns the steps that lead to s.
func (r *Rewinder) diff(ctx context.Context, s State) (steps []*step, err error) {
	now, err := r.Etcd.Keys(ctx)
	if err != nil {
		return nil, err
	}
	var doubtful []store.Key // only their values can tell whether they differ
	missing, leftAlone := maps.Clone(s), r.leftAlone()
	for _, record := range now {
		switch key, old := record.Key, s[record.Key]; {
		case old != nil && old.Revision == record.Revision, leftAlone(key), r.followers[key] == record.Revision:
			delete(missing, key)
		case old == nil && !key.In(store.APIServices):
			steps = append(steps, &step{key: key, remove: true})
		default:
			doubtful = append(doubtful, key)
		}
	}
	records, err := r.Etcd.GetMany(ctx, doubtful)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		delete(missing, record.Key)
		switch key, old := record.Key, s[record.Key]; {
		case followsCRDs(record):
			r.followers[key] = record.Revision
		case old == nil:
			steps = append(steps, &step{key: key, remove: true})
		case bytes.Equal(old.Value, record.Value):
			old.Revision = record.Revision
		default:
			was, err := r.describe(ctx, record)
			if err != nil {
				return nil, err
			}
			becomes := old.object()
			steps = append(steps, &step{key: key, remove: isAnother(was, becomes), restore: old, was: was, becomes: becomes})
		}
	}
	for key, old := range missing {
		steps = append(steps, &step{key: key, restore: old, becomes: old.object()})
	}
	return steps, nil
}

// isAnother reports whether a change must reach informers as a deletion and an addition. No update can give an object another UID or
// take back its deletion. Nor can the server's cache decode an update from a storage version that the restored CRD lacks.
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
