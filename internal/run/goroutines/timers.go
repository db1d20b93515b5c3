package goroutines

import (
	"slices"
	"strings"
	"sync"

	"github.com/steadyenv/steadyenv/internal/base/caller"
)

// MayWakeItself reports whether a goroutine of the groups may be waiting for a timer of the operator's own, such as a ticker.
func MayWakeItself(groups []*Group) bool {
	memory.Lock()
	defer memory.Unlock()
	l := look{all: dump(), labelled: sync.OnceValue(profile)}
	for _, g := range l.all {
		if function, _ := g.origin(); hasAnyPrefix(function, carriers) || !g.mayHaveTimer() {
			continue
		}
		if owner, known := l.ownerOf(g); slices.Contains(groups, owner) || !known && l.mayBelong(g, groups, true) {
			return true
		}
	}
	return false
}

// mayHaveTimer is true for a wait in the user's code, and for one in a loop of package wait that the user's code has
// started. A stack does not show whether a channel is a timer's.
func (g goroutine) mayHaveTimer() bool {
	if !g.is("select", "chan receive", "sleep") {
		return false
	}
	inLoop := false
	for pair := range slices.Chunk(strings.Split(strings.TrimSpace(g.stack), "\n"), 2) {
		function := strings.TrimPrefix(pair[0], "created by ")
		file, _, _ := strings.Cut(pair[len(pair)-1], ".go:")
		switch {
		case isStandard(function):
		case strings.HasPrefix(function, "k8s.io/apimachinery/pkg/util/wait."):
			inLoop = true
		case !caller.IsLibrary(function, file+".go"):
			return true
		case !inLoop:
			return false
		}
	}
	return false
}
