package running

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Backlog is work that the cluster's objects show a component to have.
type Backlog struct {
	// What is empty if there is none.
	What string
	// Patience is how long all components must have been silent for the work to
	// count as declined. With 0 it never does.
	Patience time.Duration
}

// BacklogMemo remembers a backlog until one of the resources that it was read
// from changes. Its zero value is ready.
type BacklogMemo struct {
	mu       sync.Mutex
	backlog  Backlog
	revision history.Revision
}

// Get calls read only if its last answer may be out of date.
func (m *BacklogMemo) Get(c *Cluster, from []schema.GroupResource, read func() (Backlog, error)) (Backlog, error) {
	if c.storage == nil {
		return read()
	}
	feed := c.storage.Feed
	m.mu.Lock()
	defer m.mu.Unlock()
	reached := feed.Reached()
	changed := slices.ContainsFunc(from, func(resource schema.GroupResource) bool { return feed.MayHaveChanged(resource, m.revision) })
	if changed || m.revision == 0 {
		backlog, err := read()
		if err != nil {
			return Backlog{}, err
		}
		m.backlog, m.revision = backlog, reached
	}
	return m.backlog, nil
}
