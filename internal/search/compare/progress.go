package compare

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// In how many rounds of one wait an annotation or another field may change, and a resource gain or lose objects, before that is taken for endless.
const annotationRounds, fieldRounds, objectRounds = 8, 50, 200

// mostReturns is in how many rounds of one wait a field may get one value, and that count as progress.
const mostReturns = 3

// Progress tells an operator that is getting somewhere from one that only notes each time that it polls.
type Progress struct {
	// Masks say what is no progress. Made appends what changes in every round without end.
	Masks  []Mask
	rounds map[Mask]int
	// returns counts the rounds in which a field has got a value.
	returns map[setting]int
}

// setting is one value of one object's field.
type setting struct {
	history.Object
	path, value string
}

// NewProgress begins one wait.
func NewProgress(masks []Mask) *Progress {
	return &Progress{slices.Clone(masks), map[Mask]int{}, map[setting]int{}}
}

// Made reports whether a round of changes has brought more than new times, what is masked, and values that keep coming back.
func (p *Progress) Made(changes []*history.Change) bool {
	changed, set := sets.New[Mask](), sets.New[setting]()
	for _, c := range changes {
		for _, f := range fieldsOf(c) {
			if masked(p.Masks, ID{Resource: c.Resource, Name: c.Name}, f.Path) {
				continue
			}
			s := setting{c.Object, f.Path, fmt.Sprint(f.After)}
			set.Insert(s)
			if f.Path == "" || p.returns[s] < mostReturns {
				changed.Insert(Mask{Resource: c.Resource, Field: listIndex.ReplaceAllString(f.Path, "[*]")})
			}
		}
	}
	for s := range set {
		p.returns[s]++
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

// fieldsOf returns those that a change has given other values, or one without a path for the whole object.
func fieldsOf(c *history.Change) []objdiff.Field {
	before, _ := codec.Object(c.Before) // what cannot be read counts as a whole
	after, _ := codec.Object(c.After)
	if before == nil || after == nil {
		return []objdiff.Field{{}}
	}
	var n normaliser
	return objdiff.Changes(n.object(c.Resource, before), n.object(c.Resource, after))
}
