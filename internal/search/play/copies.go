package play

import (
	"cmp"
	"fmt"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// writers has the other operators that have tried each write, and nil for the one under test.
type writers map[attempt]map[*history.Actor]bool

// attempt is a write by one line of code. That of a binary without the agent has no source.
type attempt struct {
	verb, source string
	history.Object
}

// refuseSecondCopy returns an error once another operator has tried the same write as the one under test.
// It would do the work that a disturbance keeps that one from doing.
func (all writers) refuseSecondCopy(r *played.Run) error {
	for _, record := range r.Records {
		w := record.Request
		if w == nil || !w.IsWrite() || facts.IsEvent(w.Object) || record.Actor.Role != history.Operator || w.Source == "" && w.Verb != "create" {
			continue
		}
		a, writer := attempt{w.Verb, w.Source, w.Object}, record.Actor
		a.Name = cmp.Or(w.GenerateName, a.Name)
		if r.ByOperator(record) {
			writer = nil
		}
		if all[a] == nil {
			all[a] = map[*history.Actor]bool{}
		}
		all[a][writer] = true
		for other := range all[a] {
			if other != nil && all[a][nil] {
				return fmt.Errorf("%s is a second copy of the operator, and would make up for each disturbance: both have tried to %s; "+
					"stop it first, or use a cluster on which it does not run", other.Name, w)
			}
		}
	}
	return nil
}
