package store

import (
	"context"
	"errors"
	"fmt"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Feed records every write to a store in a history.
type Feed struct {
	store  *Store
	log    *history.Log
	custom sync.Map // the set of resources that are known to have a CRD

	mu      sync.Mutex
	reached history.Revision
	unseen  history.Revision // changes up to here were compacted before the feed saw them
	ended   error
	writes  poll.Counter // of the batches of writes, and of the feed's end
}

// Follow records the writes after a revision in log, until life ends. It calls recorded after each batch of them.
func (s *Store) Follow(life context.Context, after history.Revision, log *history.Log, recorded func()) *Feed {
	f := &Feed{store: s, log: log, reached: after}
	go func() {
		err := f.follow(life, recorded)
		f.update(func() { f.ended = poll.WithCause(life, err) })
	}()
	return f
}

func (f *Feed) follow(life context.Context, recorded func()) error {
	for {
		compacted := false
		// All keys, not only the cluster's, so that every revision arrives.
		for batch := range f.store.client.Watch(life, "", clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithRev(int64(f.reached)+1)) {
			compacted = batch.CompactRevision != 0
			if !compacted && batch.Err() != nil {
				return batch.Err()
			}
			f.update(func() { f.accept(batch) })
			recorded()
		}
		if !compacted {
			return errors.New("the watch on etcd has ended")
		}
	}
}

func (f *Feed) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	f.writes.Add()
}

func (f *Feed) accept(batch clientv3.WatchResponse) {
	if batch.CompactRevision != 0 {
		f.reached = history.Revision(batch.CompactRevision)
		f.unseen = f.reached
	}
	for _, event := range batch.Events {
		r := f.store.record(event.Kv)
		c := &history.Change{Object: r.Key.Object(), Revision: r.Revision, After: r.Value}
		if event.PrevKv != nil {
			c.Before = event.PrevKv.Value
		}
		f.reached = r.Revision
		if r.Key != compactionKey && !r.Key.In("masterleases/", "ranges/") { // these are no objects
			f.log.Add(history.Record{Change: c})
		}
	}
}

// Next returns a channel that is closed at the next write.
func (f *Feed) Next() <-chan struct{} { return f.writes.Next() }

// Reached returns the revision of the last write that the feed has seen.
func (f *Feed) Reached() history.Revision {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.reached
}

// CatchUp returns when the feed has seen every write made before the call.
func (f *Feed) CatchUp(ctx context.Context) error {
	head, err := f.store.Head(ctx)
	for err == nil {
		f.mu.Lock()
		reached, next, ended := f.reached, f.Next(), f.ended
		f.mu.Unlock()
		if reached >= head {
			return nil
		}
		if err = ended; err == nil {
			err = poll.Receive(ctx, next)
		}
	}
	return fmt.Errorf("following etcd's writes: %w", err)
}

// Changes returns a resource's changes after a revision, and whether the history has all of them.
func (f *Feed) Changes(resource schema.GroupResource, after history.Revision) (changes []*history.Change, complete bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	changes, complete = f.log.Changes(Dir(resource).Object().Resource, after)
	return changes, complete && after >= f.unseen
}

// MayHaveChanged is false if a resource is known to have had no change after a revision.
func (f *Feed) MayHaveChanged(resource schema.GroupResource, after history.Revision) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return max(f.unseen, f.log.LastChange(Dir(resource).Object().Resource)) > after
}

// Covers reports whether a resource is stored here, and not by an aggregated server.
func (f *Feed) Covers(ctx context.Context, resource schema.GroupResource) bool {
	if _, known := f.custom.Load(resource); known || IsBuiltIn(resource.Group) {
		return true
	}
	crd, _ := f.store.read(ctx, CRDs+Key(resource.String()), clientv3.WithKeysOnly()) // after an error the resource counts as not stored here
	if len(crd) > 0 {
		f.custom.Store(resource, nil)
	}
	return len(crd) > 0
}

// UpToDate returns the options of a list that shows every write that the feed
// has seen. A plain list waits for the server's cache to reach etcd's latest
// revision, which the server asks etcd for only ten times a second.
func (f *Feed) UpToDate(ctx context.Context, resource schema.GroupResource) metav1.ListOptions {
	if !f.Covers(ctx, resource) {
		return metav1.ListOptions{}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	last := f.log.LastChange(Dir(resource).Object().Resource)
	if last < f.unseen {
		return metav1.ListOptions{}
	}
	return metav1.ListOptions{ResourceVersion: last.String()}
}
