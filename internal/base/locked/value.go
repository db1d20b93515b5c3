package locked

import "sync"

// Value holds one value behind a mutex. Its zero value holds the zero value of T.
type Value[T any] struct {
	mu    sync.Mutex
	value T
}

// Load returns a shallow copy of the value.
func (v *Value[T]) Load() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value
}

// Store replaces the value.
func (v *Value[T]) Store(value T) { v.Update(func(old *T) { *old = value }) }

// Update calls change under the mutex.
func (v *Value[T]) Update(change func(*T)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change(&v.value)
}
