package compare

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// In how many rounds of one wait a field may change, and a resource gain or lose objects, before that is taken for endless.
const fieldRounds, objectRounds = 50, 200

// Progress tells an operator that is getting somewhere from one that only notes each time that it polls.
type Progress struct {
	knowledge *Knowledge
	rounds    map[Mask]int
}

// NewProgress begins one wait.
func (k *Knowledge) NewProgress() *Progress { return &Progress{k, map[Mask]int{}} }

// Made reports whether a round of changes has brought more than new times and what is masked.
// What changes in every round without end is masked from then on.
func (p *Progress) Made(changes []*history.Change) bool {
	k, changed := p.knowledge, sets.New[Mask]()
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range changes {
		for _, path := range pathsOf(c) {
			if !masked(k.masks, ID{Resource: c.Resource, Name: c.Name}, path) {
				changed.Insert(Mask{Resource: c.Resource, Field: listIndex.ReplaceAllString(path, "[*]")})
			}
		}
	}
	for m := range changed {
		p.rounds[m]++
		if m.Field != "" && p.rounds[m] == fieldRounds || p.rounds[m] == objectRounds {
			k.masks = append(k.masks, m)
			k.restless = append(k.restless, strings.TrimSpace(m.Resource+" "+m.Field)+", which the operator changes at every requeue")
		}
	}
	return len(changed) > 0
}

// pathsOf returns the fields that a change has given other values, or "" for the whole object.
func pathsOf(c *history.Change) (paths []string) {
	before, _ := codec.Object(c.Before) // what cannot be read counts as a whole
	after, _ := codec.Object(c.After)
	if before == nil || after == nil {
		return []string{""}
	}
	var n normaliser
	for _, f := range objdiff.Changes(n.object(c.Resource, before), n.object(c.Resource, after)) {
		paths = append(paths, f.Path)
	}
	return paths
}
