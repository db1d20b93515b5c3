package compare

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// In how many rounds of one wait an annotation or another field may change, and a resource gain or lose objects, before that is taken for endless.
const annotationRounds, fieldRounds, objectRounds = 8, 50, 200

// Progress tells an operator that is getting somewhere from one that only notes each time that it polls.
type Progress struct {
	// Masks say what is no progress. Made appends what changes in every round without end.
	Masks  []Mask
	rounds map[Mask]int
}

// NewProgress begins one wait.
func NewProgress(masks []Mask) *Progress {
	return &Progress{slices.Clone(masks), map[Mask]int{}}
}

// Made reports whether a round of changes has brought more than new times and what is masked.
func (p *Progress) Made(changes []*history.Change) bool {
	changed := sets.New[Mask]()
	for _, c := range changes {
		for _, path := range pathsOf(c) {
			if !masked(p.Masks, ID{Resource: c.Resource, Name: c.Name}, path) {
				changed.Insert(Mask{Resource: c.Resource, Field: listIndex.ReplaceAllString(path, "[*]")})
			}
		}
	}
	for m := range changed {
		most := fieldRounds
		if m.Field == "" {
			most = objectRounds
		} else if objdiff.Within(m.Field, "metadata.annotations") {
			most = annotationRounds
		}
		if p.rounds[m]++; p.rounds[m] == most {
			p.Masks = append(p.Masks, m)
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
