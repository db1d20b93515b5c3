// Package wire has what the agent in a binary and its session in the test's process say to each other.
// It is compiled into both, and so imports only the standard library.
//
// There are two connections, with JSON on each. The agent sends a [Question] on
// the first and waits for its [Answer]. The session sends an [Order] on the second and waits for its [Report].
package wire

import "time"

// Variable is the environment variable with the path of the session's socket, or with [Prove].
const Variable = "STEADYENV_AGENT"

// Prove has the agent try out its patches, print [Proven] and exit.
const Prove = "prove"

// Proven says that they all work.
const Proven = "the agent works"

// QuickKeys is the environment variable that has the session make the operator's RSA keys, which are then not secure.
const QuickKeys = "STEADYENV_AGENT_QUICK_KEYS"

// These headers tell the tap about a request: its number, its reconcile's record, and its line of code.
const (
	CallHeader      = "Steadyenv-Call"
	ReconcileHeader = "Steadyenv-Reconcile"
	SourceHeader    = "Steadyenv-Source"
)

// Question has one of its fields set, besides the Item that Began, Ended and Delays are about.
type Question struct {
	Route  *Route
	Panic  *Panic
	Item   Item
	Began  *Began
	Ended  *Ended
	Delays []Delay
	// KeyBits asks for an RSA key of that size.
	KeyBits int
	// Failure is an error that a library has logged outside a reconcile, and that is neither the server's nor the network's.
	Failure string
}

// Route asks which address to use. Action is "dial", "listen" or "lookup".
type Route struct{ Action, Address string }

// Panic is one that a library has recovered.
type Panic struct{ Value, Location, Stack string }

// Item is a key in a work queue.
type Item struct {
	Queue, ID int
	Key       string
}

func (i Item) String() string { return i.Key }

// Began says that a worker has taken an item.
type Began struct {
	Controller string
	// Merges is set if the item has thereby lost its timer.
	Merges bool
}

// Ended says that the worker is done. The question's Delays are those that the worker has asked for.
type Ended struct {
	// Reason is that of the API server's refusal which the Error wraps, or "".
	Error, Reason string
}

// Delay asks for an item to be added later.
type Delay struct {
	After time.Duration
	Retry bool
}

// Answer has the Address or the Refusal for a [Route], the Record for a [Began], and the numbers of a Key.
type Answer struct {
	Address, Refusal string
	Record           uint64
	Key              [][]byte
}

// Order sets the leads of the clocks, then acts on items by their IDs, and then looks if it is asked to.
type Order struct {
	// Count has a binary that was built with -cover write its counters.
	Count       bool
	Wall, Mono  time.Duration
	Forget, Add []int
	Look        bool
}

// Report is what a look has found. If Running is set, nothing else is.
type Report struct {
	Running bool
	// Reconciling names an item that a worker has taken, or is "".
	Reconciling string
	// Calls has the bytes that have been read of each request to the API server for which a goroutine waits.
	Calls map[string]int
	Waits []Wait
}

// Wait is a goroutine that waits for something which may end, or a function that a timer will call.
type Wait struct {
	Kind      Kind
	Goroutine uint64
	// Place is the function that waits, with its line.
	Place string
	// Reconcile is the record of the reconcile that it is part of, or 0.
	Reconcile uint64
	// When tells one timer from the next, and In is the time until it is due. Both are 0 if there is no timer.
	When int64
	In   time.Duration
}

// Kind says what a wait is for.
type Kind string

// The waits that have no timer.
const (
	Calling Kind = "is waiting for another service or the system"
	Reading Kind = "is waiting for a connection"
)

// The waits for a timer of the operator's own.
const (
	Sleeping Kind = "is sleeping"
	Ticking  Kind = "is waiting for a ticker"
)

// The waits for a library's timer that work may follow.
const (
	Retrying     Kind = "is about to send a request again"
	Syncing      Kind = "is waiting for a cache to sync"
	Reconnecting Kind = "is an informer that has no watch"
	Campaigning  Kind = "is waiting to become the leader"
)
