package blame

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/steadyenv/steadyenv/internal/base/catch"
)

// Expectation absorbs the panics whose value contains a text.
type Expectation struct {
	log  *Log
	text string
	met  chan struct{}
	once sync.Once
}

// Expect keeps matching panics out of the log until [Expectation.Remove], and
// takes out those that are not yet reported.
func (l *Log) Expect(text string) *Expectation {
	registry.Lock()
	defer registry.Unlock()
	x := &Expectation{log: l, text: text, met: make(chan struct{})}
	l.expected = append(l.expected, x)
	l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool {
		p := asPanic(e.err)
		return isUntold(e) && p != nil && l.absorb(p)
	})
	return x
}

// Met is closed at the first matching panic.
func (x *Expectation) Met() <-chan struct{} { return x.met }

// Remove ends the expectation.
func (x *Expectation) Remove() {
	registry.Lock()
	defer registry.Unlock()
	x.log.expected = slices.DeleteFunc(x.log.expected, func(other *Expectation) bool { return other == x })
}

func (l *Log) absorb(p *catch.Panic) (absorbed bool) {
	for _, x := range l.expected {
		if strings.Contains(fmt.Sprint(p.Value), x.text) {
			absorbed = true
			x.once.Do(func() { close(x.met) })
		}
	}
	return absorbed
}
