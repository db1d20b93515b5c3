// Package locked has a list and a value that several goroutines can use.
package locked

import (
	"slices"
	"sync"
)

// List keeps items in the order in which they were added. Its zero value is ready.
type List[T any] struct {
	mu    sync.Mutex
	items []*T
}

// Add appends an item, and returns the function that removes it again.
func (l *List[T]) Add(item T) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, &item)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.items = slices.DeleteFunc(l.items, func(other *T) bool { return other == &item })
	}
}

// All returns a copy of the items.
func (l *List[T]) All() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return values(l.items)
}

// Cut removes all but the oldest n items, and returns those that it has removed.
func (l *List[T]) Cut(n int) []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	n = min(n, len(l.items))
	defer func() { l.items = slices.Delete(l.items, n, len(l.items)) }()
	return values(l.items[n:])
}

func values[T any](items []*T) (all []T) {
	for _, item := range items {
		all = append(all, *item)
	}
	return all
}
