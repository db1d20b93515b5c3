package rewind

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/control/store"
)

// Checkpoint is a state to return to, with the operators' time then.
type Checkpoint struct {
	State State
	Taken time.Time
	// Skipped is how far the operators' clock was ahead of real time.
	Skipped time.Duration
}

// Checkpoints is a stack, whose top a Reset returns to. It is safe for concurrent use.
type Checkpoints struct {
	mu      sync.Mutex
	initial Checkpoint
	stack   []*Checkpoint
	pinned  State
}

// Begin makes c the state after the cluster's start, and the only checkpoint.
func (cs *Checkpoints) Begin(c Checkpoint) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.initial, cs.stack, cs.pinned = c, []*Checkpoint{&c}, State{}
}

// Clear forgets all but the state after the start.
func (cs *Checkpoints) Clear() { cs.Begin(cs.initial) }

// Replace puts c in the place of the top checkpoint.
func (cs *Checkpoints) Replace(c Checkpoint) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	*cs.stack[len(cs.stack)-1] = c
}

// Push puts c on top, until remove is called. Removals may come in any order.
func (cs *Checkpoints) Push(c Checkpoint) (remove func()) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.stack = append(cs.stack, &c)
	return func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		cs.stack = slices.DeleteFunc(cs.stack, func(other *Checkpoint) bool { return other == &c })
	}
}

// Pin adds objects to every checkpoint, present and future, until [Checkpoints.Clear].
func (cs *Checkpoints) Pin(s State) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	maps.Copy(cs.pinned, s)
}

// Top returns the checkpoint in force. A pinned object replaces an older
// version of itself, but a pinned namespace only fills in for a missing one.
func (cs *Checkpoints) Top() Checkpoint {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	top := *cs.stack[len(cs.stack)-1]
	if len(cs.pinned) > 0 {
		top.State = maps.Clone(top.State)
	}
	for key, pinned := range cs.pinned {
		if own := top.State[key]; own == nil || !key.In(store.Namespaces) && own.taken < pinned.taken {
			top.State[key] = pinned
		}
	}
	return top
}

// Initial returns the state after the cluster's start.
func (cs *Checkpoints) Initial() Checkpoint {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.initial
}
