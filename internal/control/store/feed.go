package store

import (
	"cmp"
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

// The bounds of what a feed remembers.
const (
	feedChanges = 20000
	feedBytes   = 16 << 20
)

// Change is one write. Before is empty for a creation, and After for a deletion.
type Change struct {
	Key           Key
	Revision      history.Revision
	Before, After []byte
}

// Feed follows every write to a store, and remembers the recent ones.
type Feed struct {
	store  *Store
	custom sync.Map // the set of resources that are known to have a CRD

	mu        sync.Mutex
	reached   history.Revision
	byDir     map[Key]*dirChanges
	order     []*dirChanges // the directory of each remembered change, oldest first
	bytes     int
	forgotten history.Revision // changes up to here were compacted before the feed saw them
	ended     error
	next      chan struct{} // closed at the next write
}

type dirChanges struct {
	changes   []Change
	forgotten history.Revision
}

// Follow returns a feed of the writes after a revision, which ends with life.
func (s *Store) Follow(life context.Context, after history.Revision) *Feed {
	f := &Feed{store: s, reached: after, byDir: map[Key]*dirChanges{}, next: make(chan struct{})}
	go func() {
		err := f.follow(life)
		f.update(func() { f.ended = poll.WithCause(life, err) })
	}()
	return f
}

func (f *Feed) follow(life context.Context) error {
	for {
		compacted := false
		// All keys, not only the cluster's, so that every revision arrives.
		for batch := range f.store.client.Watch(life, "", clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithRev(int64(f.reached)+1)) {
			if compacted = batch.CompactRevision != 0; !compacted && batch.Err() != nil {
				return batch.Err()
			}
			f.update(func() { f.accept(batch) })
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
	close(f.next)
	f.next = make(chan struct{})
}

func (f *Feed) accept(batch clientv3.WatchResponse) {
	if batch.CompactRevision != 0 {
		f.reached = history.Revision(batch.CompactRevision)
		f.forgotten = f.reached
	}
	for _, event := range batch.Events {
		r := f.store.record(event.Kv)
		c := Change{Key: r.Key, Revision: r.Revision, After: r.Value}
		if event.PrevKv != nil {
			c.Before = event.PrevKv.Value
		}
		f.remember(c)
	}
}

func (f *Feed) remember(c Change) {
	h := f.byDir[c.Key.Dir()]
	if h == nil {
		h = &dirChanges{}
		f.byDir[c.Key.Dir()] = h
	}
	f.reached, f.bytes = c.Revision, f.bytes+len(c.Before)+len(c.After)
	h.changes, f.order = append(h.changes, c), append(f.order, h)
	for len(f.order) > feedChanges || f.bytes > feedBytes {
		h := f.order[0]
		oldest := h.changes[0]
		h.changes[0] = Change{}
		h.changes, h.forgotten, f.order = h.changes[1:], oldest.Revision, f.order[1:]
		f.bytes -= len(oldest.Before) + len(oldest.After)
	}
}

// Next returns a channel that is closed at the next write.
func (f *Feed) Next() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.next
}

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
		reached, next, ended := f.reached, f.next, f.ended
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

// Any reports whether a change in a directory after a revision matches, trying
// the newest first, and whether the feed still remembers all such changes.
func (f *Feed) Any(dir Key, after history.Revision, matches func(Change) bool) (found, complete bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := cmp.Or(f.byDir[dir], &dirChanges{})
	for i := len(h.changes) - 1; i >= 0 && h.changes[i].Revision > after && !found; i-- {
		found = matches(h.changes[i])
	}
	return found, after >= max(f.forgotten, h.forgotten)
}

// Covers reports whether a resource is stored here, and not by an aggregated server.
func (f *Feed) Covers(ctx context.Context, resource schema.GroupResource) bool {
	if _, known := f.custom.Load(resource); known || IsBuiltIn(resource.Group) {
		return true
	}
	crd, _ := f.store.read(ctx, CRDs+Key(resource.String()), clientv3.WithKeysOnly()) // in doubt, it is not
	if len(crd) > 0 {
		f.custom.Store(resource, nil)
	}
	return len(crd) > 0
}

// UpToDate returns the options of a list that shows every write that the feed
// has seen. A plain list waits for the server's cache to reach etcd's latest
// revision, which the server asks etcd for only ten times a second.
func (f *Feed) UpToDate(ctx context.Context, resource schema.GroupResource) metav1.ListOptions {
	if f == nil || !f.Covers(ctx, resource) {
		return metav1.ListOptions{}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	h := cmp.Or(f.byDir[Dir(resource)], &dirChanges{})
	last := h.forgotten
	if len(h.changes) > 0 {
		last = h.changes[len(h.changes)-1].Revision
	}
	if last < f.forgotten {
		return metav1.ListOptions{}
	}
	return metav1.ListOptions{ResourceVersion: last.String()}
}
