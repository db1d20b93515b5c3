// Package history is the one record of what has happened on a cluster: requests,
// stored changes, events, reconciles, log lines, and marks such as faults and Resets.
//
// Records are plain data, and never change once they have been added. All logs
// of a process share one order and one clock, so those of several clusters can be merged.
package history

import (
	"path"
	"strconv"
	"strings"
	"time"
)

// Seq is a record's place in the order of all records of this process. Places begin at 1, so 0 stands for no record.
type Seq uint64

// Revision counts etcd's writes. An object's resource version is that of its last write.
type Revision int64

// ParseRevision reads a resource version, and returns 0 for one that is no number.
func ParseRevision(resourceVersion string) Revision {
	n, _ := strconv.ParseInt(resourceVersion, 10, 64)
	return Revision(n)
}

// String returns the revision as a resource version.
func (r Revision) String() string { return strconv.FormatInt(int64(r), 10) }

// Role says on whose behalf an actor makes its requests.
type Role string

// The values of [Role].
const (
	Test     Role = "test"
	Operator Role = "operator"
	System   Role = "system" // the controller manager, the scheduler and the kubelet
	Proxy    Role = "proxy"
)

// Actor is someone who makes requests. Two actors may have one name, so compare the pointers.
type Actor struct {
	Name string
	Role Role
}

// Object names an object, or with an empty Name all objects of a resource.
type Object struct {
	// Resource is spelled like "pods" or "jobs.batch".
	Resource        string
	Namespace, Name string
}

func (o Object) String() string {
	return strings.TrimSpace(o.Resource + " " + path.Join(o.Namespace, o.Name))
}

// Record is one thing that has happened. Exactly one of its last seven fields is set.
type Record struct {
	Seq  Seq
	Time time.Time
	// Cluster names the cluster that it is about. For a request that is the one
	// that it went to, or the server's host if that is no cluster of ours.
	Cluster string
	// Actor is nil for a change, and for a mark that is about the whole cluster.
	Actor *Actor `json:",omitempty"`
	// Goroutine is set for the test's requests and calls. It tells parallel tests on one cluster apart.
	Goroutine uint64 `json:",omitempty"`

	Request   *Request   `json:",omitempty"`
	Change    *Change    `json:",omitempty"`
	Event     *Event     `json:",omitempty"`
	Reconcile *Reconcile `json:",omitempty"`
	Result    *Result    `json:",omitempty"`
	Line      *Line      `json:",omitempty"`
	Mark      *Mark      `json:",omitempty"`
}

// Change is a write as etcd has stored it. It can be recorded a moment before or
// after the answer to its request; [Index] tells which belong together.
type Change struct {
	Object
	Revision Revision
	// Before is empty for a creation, and After for a deletion. Package codec decodes them.
	Before, After []byte
}

// Event is what an informer has given to one handler.
type Event struct {
	// Controller is empty for a handler that belongs to none.
	Controller string
	Type       EventType
	Object
	// Revision is that of the object in the event.
	Revision Revision
	Outcome  EventOutcome
}

// EventType says what an event reports.
type EventType string

// The values of [EventType].
const (
	Listed   EventType = "listed" // the object was there when the informer began
	Created  EventType = "created"
	Updated  EventType = "updated"
	Resynced EventType = "resynced"
	Deleted  EventType = "deleted"
	// Generic stands for a key that came from no informer, such as a channel's. The event has no object.
	Generic EventType = "generic"
)

// EventOutcome says what became of an event.
type EventOutcome string

// The values of [EventOutcome].
const (
	// Enqueued means that it has added at least one key to the controller's queue.
	Enqueued EventOutcome = "enqueued"
	// Filtered means that a predicate has dropped it.
	Filtered EventOutcome = "filtered"
	// Unmapped means that the handler has found no key for it, as for a child with another owner.
	Unmapped EventOutcome = "unmapped"
	// Delivered means that we cannot see what the handler has done with it.
	Delivered EventOutcome = "delivered"
)

// Reconcile records that a reconcile has begun. Its requests and its [Result] carry this record's Seq.
type Reconcile struct {
	Controller string
	Key        string
	// ID is controller-runtime's reconcileID, which its log lines contain.
	ID string
	// Triggers are the events that asked for it, and the result that asked for a retry or a requeue.
	Triggers []Seq
}

// String names the controller and the key.
func (r *Reconcile) String() string { return r.Controller + " for " + r.Key }

// Result is the end of a reconcile.
type Result struct {
	Reconcile Seq
	Error     string
	// Terminal is set for an error after which the key is not tried again.
	Terminal     bool
	Requeue      bool
	RequeueAfter time.Duration
	// Lead is how far testhook.Clock was ahead of time.Now, for an operator in this process that reads the former.
	Lead time.Duration `json:",omitempty"`
}

// Line is a line of an operator's log.
type Line struct{ Text string }

// Mark is something that the test or this library has done.
type Mark struct {
	Kind MarkKind
	Text string
	// Source is the file and line of the test's call, where there is one.
	Source string
	// Request is the open watch or other answered request that a FaultHit is about, or the write behind a Violated.
	Request Seq
	// Revision is etcd's at that moment, for the marks of a Reset.
	Revision Revision
}

// MarkKind tells marks apart.
type MarkKind string

// The values of [MarkKind].
const (
	Call       MarkKind = "call" // the test has called the function that Text names
	Step       MarkKind = "step" // the step of a scenario that Text names begins
	Settled    MarkKind = "settled"
	TimerFired MarkKind = "timer fired"
	FaultBegan MarkKind = "fault began"
	FaultHit   MarkKind = "fault hit"
	FaultEnded MarkKind = "fault ended"
	Started    MarkKind = "started"
	Stopped    MarkKind = "stopped"
	Crashed    MarkKind = "crashed"
	Violated   MarkKind = "invariant broken"
	// DialRefused means that the agent has kept an operator from reaching the address or name in Text.
	DialRefused MarkKind = "dial refused"
	// The changes with a revision above that of ResetBegan, up to that of ResetEnded, are a Reset's own.
	ResetBegan MarkKind = "reset began"
	ResetEnded MarkKind = "reset ended"
)
