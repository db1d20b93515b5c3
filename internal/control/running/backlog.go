package running

import (
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Backlog is the work that the cluster's objects show a component to have.
type Backlog struct {
	Tasks []Task
	// Since is when the component last had a reason to act on them.
	Since time.Time
	// WasRefused is set if one of its writes has been refused since it was started. It may then be
	// backing off from work that no task shows, such as the garbage collector's, until it is restarted.
	WasRefused bool
}

// Task is one piece of a backlog.
type Task struct {
	What string
	// Certain is set if the component must act. Otherwise it may have a reason not to that we cannot see, and the task counts as
	// declined once the component has done nothing for its Reaction.
	Certain bool
	// Reaction is how long it may take to act, unless it is backing off.
	Reaction time.Duration
	// Subject is an object whose change makes the component act even during a back-off, or nil.
	Subject *Subject
}

// Subject is the object that a task is about.
type Subject struct {
	Resource              schema.GroupResource
	Kind, Namespace, Name string
}

// Reads is told of each resource that a backlog depends on, and returns the options for listing it.
type Reads = func(schema.GroupResource) metav1.ListOptions

// BacklogMemo remembers a backlog until one of the resources that it was read
// from changes. Its zero value is ready.
type BacklogMemo struct {
	mu       sync.Mutex
	backlog  Backlog
	from     []schema.GroupResource
	revision history.Revision
}

// Forget makes the next call of Get read anew.
func (m *BacklogMemo) Forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.revision = 0
}

// Get calls read only if its last answer may be out of date. The backlog's Since is the time of that call.
func (m *BacklogMemo) Get(ctx context.Context, c *Cluster, read func(Reads) ([]Task, error)) (Backlog, error) {
	storage, err := c.Storage()
	if err != nil {
		return Backlog{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	feed, reached := storage.Feed, storage.Feed.Reached()
	if m.revision != 0 && !slices.ContainsFunc(m.from, func(resource schema.GroupResource) bool { return feed.MayHaveChanged(resource, m.revision) }) {
		return m.backlog, nil
	}
	var from []schema.GroupResource
	tasks, err := read(func(resource schema.GroupResource) metav1.ListOptions {
		if !slices.Contains(from, resource) {
			from = append(from, resource)
		}
		return feed.UpToDate(ctx, resource)
	})
	if err != nil {
		return Backlog{}, err
	}
	m.backlog, m.from, m.revision = Backlog{Tasks: tasks, Since: time.Now()}, from, reached
	return m.backlog, nil
}
