package blame

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/steadyenv/steadyenv/internal/base/catch"
)

// expectation absorbs the panics whose value contains a text.
type expectation struct {
	text string
	meet func()
}

// Expect keeps matching panics out of the log until end is called, and
// takes out those that are not yet reported. met is closed at the first such panic.
func (l *Log) Expect(text string) (met <-chan struct{}, end func()) {
	registry.Lock()
	defer registry.Unlock()
	first := make(chan struct{})
	x := &expectation{text, sync.OnceFunc(func() { close(first) })}
	l.expected = append(l.expected, x)
	l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool {
		p := asPanic(e.err)
		return isUntold(e) && p != nil && l.absorb(p)
	})
	return first, func() {
		registry.Lock()
		defer registry.Unlock()
		l.expected = slices.DeleteFunc(l.expected, func(other *expectation) bool { return other == x })
	}
}

func (l *Log) absorb(p *catch.Panic) (absorbed bool) {
	for _, x := range l.expected {
		if strings.Contains(fmt.Sprint(p.Value), x.text) {
			absorbed = true
			x.meet()
		}
	}
	return absorbed
}
