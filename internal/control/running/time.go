package running

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
)

// births knows how far the cluster's clock was ahead when each object was created.
type births struct {
	mu    sync.Mutex
	leads map[types.UID]time.Duration
	// noted is the last record that leads reflects.
	noted history.Seq
	// firstSkip is zero while the clock shows real time.
	firstSkip time.Time
}

// Skip moves the cluster's clock on. The history must have caught up with the objects that exist.
func (c *Cluster) Skip(d time.Duration) {
	b := &c.births
	b.mu.Lock()
	defer b.mu.Unlock()
	lead := c.clock.Skipped()
	if lead == 0 {
		b.leads, b.noted, b.firstSkip = map[types.UID]time.Duration{}, 0, time.Now()
	}
	records, _ := c.history.Since(b.noted) // an object that it has forgotten is old enough to be told by its time
	for _, r := range records {
		b.noted = r.Seq
		if r.Change == nil || len(r.Change.Before) > 0 || r.Time.Before(b.firstSkip.Add(-timestampStep)) {
			continue
		}
		uid := codec.MetaOrEmpty(r.Change.After).UID
		if _, restored := b.leads[uid]; !restored {
			b.leads[uid] = lead
		}
	}
	c.clock.Skip(d)
}

// timestampStep is the resolution of an object's time of creation.
const timestampStep = time.Second

// LeadAtCreation returns how far the clock was ahead of the servers' time when an object was created.
func (c *Cluster) LeadAtCreation(object metav1.Object) time.Duration {
	b := &c.births
	b.mu.Lock()
	defer b.mu.Unlock()
	lead, known := b.leads[object.GetUID()]
	if known || object.GetCreationTimestamp().Time.Before(b.firstSkip.Truncate(timestampStep)) {
		return lead
	}
	return c.clock.Skipped()
}
