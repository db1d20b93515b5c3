package running

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
)

// births knows how far the cluster's clock was ahead when each object was created, and when it was deleted.
type births struct {
	mu    sync.Mutex
	leads map[stamp]time.Duration
	// noted is the last record that leads reflects.
	noted history.Seq
	// firstSkip is zero while the clock shows real time.
	firstSkip time.Time
}

// stamp is an object's time of creation or of deletion.
type stamp struct {
	uid      types.UID
	deletion bool
}

// Skip moves the cluster's clock on. The history must have caught up with the objects that exist.
func (c *Cluster) Skip(d time.Duration) {
	b := &c.births
	b.mu.Lock()
	defer b.mu.Unlock()
	lead := c.clock.Skipped()
	if lead == 0 {
		b.leads, b.noted, b.firstSkip = map[stamp]time.Duration{}, 0, time.Now()
	}
	records, _ := c.history.Since(b.noted) // an object whose records are gone is so old that its timestamp gives its lead
	for _, r := range records {
		b.noted = r.Seq
		if r.Change == nil || len(r.Change.After) == 0 || r.Time.Before(b.firstSkip.Add(-timestampStep)) {
			continue
		}
		object := codec.MetaOrEmpty(r.Change.After)
		if created := (stamp{object.UID, false}); len(r.Change.Before) == 0 && !b.knows(created) { // a Reset may be restoring it
			b.leads[created] = lead
		}
		if object.DeletionTimestamp == nil { // a Reset may have taken a deletion back
			delete(b.leads, stamp{object.UID, true})
		} else if codec.MetaOrEmpty(r.Change.Before).DeletionTimestamp == nil && !b.knows(stamp{object.UID, true}) {
			b.leads[stamp{object.UID, true}] = lead
		}
	}
	c.clock.Skip(d)
}

// timestampStep is the resolution of an object's time of creation.
const timestampStep = time.Second

func (b *births) knows(s stamp) bool {
	_, known := b.leads[s]
	return known
}

// Leads returns how far the clock was ahead of the servers' time when an object was created, and when it was deleted.
func (c *Cluster) Leads(object metav1.Object) (atCreation, atDeletion time.Duration) {
	b := &c.births
	b.mu.Lock()
	defer b.mu.Unlock()
	leadAt := func(s stamp, at time.Time) time.Duration {
		if b.knows(s) || at.Before(b.firstSkip.Truncate(timestampStep)) {
			return b.leads[s]
		}
		return c.clock.Skipped()
	}
	grace := time.Duration(ptr.Deref(object.GetDeletionGracePeriodSeconds(), 0)) * time.Second
	deleted := ptr.Deref(object.GetDeletionTimestamp(), metav1.Time{}).Add(-grace)
	return leadAt(stamp{object.GetUID(), false}, object.GetCreationTimestamp().Time), leadAt(stamp{object.GetUID(), true}, deleted)
}
