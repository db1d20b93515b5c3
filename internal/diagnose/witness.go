package diagnose

import (
	"slices"
	"strings"
	"sync"
)

// Witness is something besides a cluster that has a say in diagnostics.
type Witness struct {
	Owner string // the test; "" for the whole suite
	Lines func() []string
	File  string        // optional: a name among the artifacts,
	Text  func() string // and the content
}

var witnesses struct {
	sync.Mutex
	all []*Witness
}

// Add has w heard for its owner and that test's subtests, until remove is called.
func Add(w *Witness) (remove func()) {
	witnesses.Lock()
	defer witnesses.Unlock()
	witnesses.all = append(witnesses.all, w)
	return func() {
		witnesses.Lock()
		defer witnesses.Unlock()
		witnesses.all = slices.DeleteFunc(witnesses.all, func(other *Witness) bool { return other == w })
	}
}

func witnessesOf(test string) []*Witness {
	witnesses.Lock()
	defer witnesses.Unlock()
	return slices.DeleteFunc(slices.Clone(witnesses.all), func(w *Witness) bool {
		return w.Owner != "" && w.Owner != test && !strings.HasPrefix(test, w.Owner+"/")
	})
}
