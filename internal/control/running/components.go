package running

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/child"
)

// Component is something that runs against a cluster, and must pause for a Reset.
type Component interface {
	// Observe returns what can be seen of it at this moment.
	Observe() Observation
	// Pause keeps the component from being started or stopped by others, and
	// stops it if the mode says so. resume is never nil, and must be called even after an error.
	Pause(context.Context, PauseMode) (resume Resume, err error)
	// KeysLeftAlone returns the keys that a Reset must not touch while the component runs.
	KeysLeftAlone() []store.Key
	Stop(context.Context) error
}

// PauseMode says what a pause does to a component.
type PauseMode int

const (
	// KeepRunning leaves the component running, so that it keeps its memory.
	KeepRunning PauseMode = iota
	// Restart stops the component, and starts it again when the pause ends.
	Restart
)

// Resume ends a pause.
type Resume func(context.Context) error

// A component may also implement these.
type (
	// NamespaceFiller puts objects into each new namespace.
	NamespaceFiller interface {
		AwaitNamespace(ctx context.Context, name string) error
	}
	// BacklogReader can tell from the cluster's objects that work is left, such as work that waits for a timer.
	BacklogReader interface {
		Backlog(context.Context, *Cluster) (Backlog, error)
	}
	// Forgetter has a memory that a Reset takes back to the time of its checkpoint.
	Forgetter interface{ ForgetSince(time.Time) }
	// Noter has lines for a failed test's diagnostics, on what the history does not show.
	Noter interface {
		Notes() []string
	}
)

// Observation is what can be seen of a component at one moment.
type Observation struct {
	// Tap names the component, and says whether it is one of the suite's operators
	// or part of the cluster. The latter stop for every Reset that changes something.
	Tap *tap.Tap
	// Host is where an operator's main config points.
	Host string
	// Unready says why it cannot be idle, such as that it is starting, or is nil.
	Unready error
	// Outside is nil for a component in this process.
	Outside *Outside
}

// Outside is what can be seen of a program in another process.
type Outside struct {
	// Process is nil while the program is starting, and has ended if it will stay down.
	Process *child.Process
	// Quiet is how long it must have been silent to count as idle.
	Quiet time.Duration
	// ReadyEarly is set if it may count as ready before its controllers run.
	ReadyEarly bool
}

type member struct {
	Component
	role   history.Role
	joined int64
}

func (c *Cluster) add(component Component) error {
	role := component.Observe().Tap.Actor().Role
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return ErrStopped
	}
	c.members = append(c.members, member{component, role, serial.Add(1)})
	return nil
}

// Leave takes a component that has stopped off the list.
func (c *Cluster) Leave(component Component) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members = slices.DeleteFunc(c.members, func(m member) bool { return m.Component == component })
}

// List returns the components with one of the roles, or with none given all, in the order they joined.
func (c *Cluster) List(roles ...history.Role) []Component { return ListAll([]*Cluster{c}, roles...) }

// ListAll is [Cluster.List] across clusters.
func ListAll(clusters []*Cluster, roles ...history.Role) (components []Component) {
	var members []member
	for _, c := range clusters {
		c.mu.Lock()
		members = append(members, c.members...)
		c.mu.Unlock()
	}
	slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.joined, b.joined) })
	for _, m := range members {
		if len(roles) == 0 || slices.Contains(roles, m.role) {
			components = append(components, m.Component)
		}
	}
	return components
}

// Close refuses new components, and stops all that there are.
func (c *Cluster) Close(ctx context.Context) error {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	return Stop(ctx, c.List())
}

// Stop stops the components, last first.
func Stop(ctx context.Context, components []Component) (err error) {
	for _, c := range slices.Backward(components) {
		err = errors.Join(err, c.Stop(ctx))
	}
	return err
}

// Pause pauses the components, last first. resume resumes them in their first
// order, and must be called even after an error.
func Pause(ctx context.Context, mode PauseMode, components []Component) (resume Resume, err error) {
	var resumes []Resume
	for _, c := range slices.Backward(components) {
		resume, failed := c.Pause(ctx, mode)
		resumes, err = append(resumes, resume), errors.Join(err, failed)
	}
	return func(ctx context.Context) (err error) {
		for _, resume := range slices.Backward(resumes) {
			err = errors.Join(err, resume(ctx))
		}
		return err
	}, err
}

// NothingToResume is the [Resume] of a component that was not paused.
func NothingToResume(context.Context) error { return nil }

// KeysLeftAlone returns those of all components.
func (c *Cluster) KeysLeftAlone() (keys []store.Key) {
	for _, component := range c.List() {
		keys = append(keys, component.KeysLeftAlone()...)
	}
	return keys
}

// whilePaused calls change while the cluster's own components are paused, and returns when they work on the result.
func (c *Cluster) whilePaused(ctx context.Context, mode PauseMode, change func() error) error {
	resume, err := Pause(ctx, mode, c.List(history.System))
	if err == nil {
		err = change()
	}
	return errors.Join(err, resume(ctx))
}

func noChange() error { return nil }

// AwaitNamespace waits for what the components put into a new namespace.
func (c *Cluster) AwaitNamespace(ctx context.Context, name string) (err error) {
	for _, component := range c.List() {
		if filler, ok := component.(NamespaceFiller); ok {
			err = errors.Join(err, filler.AwaitNamespace(ctx, name))
		}
	}
	return err
}

// LeaseKeys returns the keys that an election needs left alone: its lease, and
// the lease's namespace unless every cluster has that.
func LeaseKeys(leases ...types.NamespacedName) (keys []store.Key) {
	for _, lease := range leases {
		keys = append(keys, store.KeyOf(coordinationv1.Resource("leases"), lease.Namespace, lease.Name))
		if lease.Namespace != metav1.NamespaceDefault && !strings.HasPrefix(lease.Namespace, "kube-") {
			keys = append(keys, store.Namespaces+store.Key(lease.Namespace))
		}
	}
	return keys
}
