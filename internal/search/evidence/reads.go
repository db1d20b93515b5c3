package evidence

import (
	"fmt"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// LastReconcile returns how the sample's latest reconcile by the end of a step has ended, and the operator's records from its beginning to its end.
func (x Exhibit) LastReconcile(step int) (last facts.Outcome, records []*history.Record) {
	for _, o := range x.Run.Outcomes(step) {
		if path.Base(o.Key) == x.Case.Sample.Object.Key().Name {
			last, records = o, x.Run.Own(x.Run.After(o.Began-1))
			records = records[:slices.IndexFunc(records, func(record *history.Record) bool { return record.Result == o.Result })]
		}
	}
	return last, records
}

// IsLiveRead reports whether a request is a read that no cache has answered, and that is neither an informer's nor an election's.
func IsLiveRead(w *history.Request) bool {
	return w != nil && (w.Verb == "get" || w.Verb == "list" && w.Reconcile != 0) && w.Resource != "" && !w.Cached && !w.Election
}

// MatchOf returns what matches a request in every run.
func MatchOf(w *history.Request, names compare.Names) plan.Match {
	return plan.Match{Verb: w.Verb, Resource: w.Spelled(), Namespace: names.Plain(w.Namespace), Name: names.Plain(w.Name)}
}

// FailingReads returns a step for each live read of the last reconcile of the sample's creation, which resyncs the sample and fails that read.
func (x Exhibit) FailingReads() (steps []plan.Step) {
	s, names := x.Case.Sample, x.Names()
	counts, seen := map[plan.Match]int{}, sets.New[string]()
	_, records := x.LastReconcile(s.CreateStep())
	for _, record := range records {
		if w := record.Request; IsLiveRead(w) {
			match := MatchOf(w, names)
			counts[match]++
			// The reads of numbered objects come from one loop.
			place := fmt.Sprint(match.Verb, compare.ID{Resource: match.Resource, Name: match.Name}.Series(), counts[match])
			if !seen.Has(place) {
				seen.Insert(place)
				steps = append(steps, s.FailingRead(match, counts[match]))
			}
		}
	}
	return steps
}

// newReads returns a few of those steps, for the reads that the plain sample does not lead to.
func (x Exhibit) newReads() []plan.Step {
	const most = 4
	usual := x.Plain().FailingReads()
	steps := slices.DeleteFunc(x.FailingReads(), func(step plan.Step) bool {
		return slices.ContainsFunc(usual, func(other plan.Step) bool { return other.Name == step.Name })
	})
	return steps[:min(len(steps), most)]
}
