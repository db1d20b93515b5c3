package races

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// survey is what an undisturbed run says about where it can be disturbed.
type survey struct {
	// writes are those of the operator that have changed something.
	writes []write
	steps  []stepSurvey
}

type write struct {
	*history.Request
	place
	inStep int
}

type stepSurvey struct {
	search.StepRecord
	// changed has the watched resources that have changed in the step, and shrunk those that have lost an object. Of all resources,
	// byStep has those that the step itself has changed, and byOperator the operator's.
	changed, shrunk, byStep, byOperator sets.Set[string]
	stepWrites                          int
}

func newSurvey(r *search.Recording, names compare.Names) *survey {
	s := &survey{}
	for n, record := range r.Steps {
		step := stepSurvey{StepRecord: record, changed: sets.New[string](), shrunk: sets.New[string](), byStep: sets.New[string](), byOperator: sets.New[string]()}
		for _, happened := range r.During(n) {
			switch {
			case happened.Change != nil && record.Watched.Has(happened.Change.Resource):
				step.changed.Insert(happened.Change.Resource)
				if len(happened.Change.After) == 0 {
					step.shrunk.Insert(happened.Change.Resource)
				}
			case happened.Request != nil && happened.Request.Stored && happened.Actor.Role == history.Test:
				step.byStep.Insert(happened.Request.Resource)
				step.stepWrites++
			}
		}
		for _, w := range r.Changing(n) {
			step.byOperator.Insert(w.Request.Resource)
			s.writes = append(s.writes, write{w.Request, s.placeOf(w.Request, n, names), n})
		}
		s.steps = append(s.steps, step)
	}
	return s
}

// placeOf counts the earlier writes as [fault.At] will.
func (s *survey) placeOf(w *history.Request, step int, names compare.Names) place {
	at := place{write: fault.Match{Verb: w.Verb, Resource: w.Spelled(), Namespace: names.Plain(w.Namespace), Name: names.Plain(w.Name)}}
	nth, first := 1, true
	for _, earlier := range s.writes {
		if matches(at.write, earlier.Request) {
			first = false
			if earlier.inStep == step {
				nth++
			}
		}
	}
	if !first {
		at.step, at.nth = step, nth
	}
	return at
}

func matches(m fault.Match, r *history.Request) bool {
	return m.Verb == r.Verb && m.Matches(fault.Request{Verb: r.Verb, Resource: r.Spelled(), Namespace: r.Namespace, Name: r.Name})
}

// canHold is false for the operator's start, which waits for its caches, and for a step that fast-forwards, which settles.
func (s *survey) canHold(n int) bool { return n > 0 && n < len(s.steps) && !s.steps[n].MovedClock }

// atWrites proposes the writes that are wanted.
func atWrites(wanted func(*survey, write) bool) func(*survey) []place {
	return func(s *survey) (places []place) {
		for _, w := range s.writes {
			if wanted(s, w) {
				places = append(places, w.place)
			}
		}
		return places
	}
}

func anyWrite(*survey, write) bool { return true }
