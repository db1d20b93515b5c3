package propose

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// survey is what an undisturbed run says about where it can be disturbed.
type survey struct {
	// writes are those of the operator that have changed something.
	writes []write
	// reads are the places of its reads that no cache has answered.
	reads []plan.Race
	steps []stepSurvey
}

type write struct {
	*history.Request
	// place is a race without its disturbance.
	place  plan.Race
	inStep int
}

type stepSurvey struct {
	played.Step
	// changed has the watched resources that have changed in the step, and shrunk those that have lost an object. Of all resources,
	// byStep has those that the step itself has changed, and byOperator the operator's.
	changed, shrunk, byStep, byOperator sets.Set[string]
	stepWrites                          int
}

func newSurvey(r *played.Run, names compare.Names) *survey {
	s := &survey{}
	for n, record := range r.Steps {
		step := stepSurvey{Step: record, changed: sets.New[string](), shrunk: sets.New[string](), byStep: sets.New[string](), byOperator: sets.New[string]()}
		for _, happened := range r.During(n) {
			switch w := happened.Request; {
			case happened.Change != nil && slices.Contains(record.Watched, happened.Change.Resource):
				step.changed.Insert(happened.Change.Resource)
				if len(happened.Change.After) == 0 {
					step.shrunk.Insert(happened.Change.Resource)
				}
			case w != nil && w.Stored && happened.Actor.Role == history.Test:
				step.byStep.Insert(w.Resource)
				step.stepWrites++
			case n > 0 && r.ByOperator(happened) && evidence.IsLiveRead(w):
				s.reads = append(s.reads, plan.Race{Request: evidence.MatchOf(w, names), Step: n, Nth: 1})
			}
		}
		for _, w := range r.Writes(n) {
			step.byOperator.Insert(w.Request.Resource)
			s.writes = append(s.writes, write{w.Request, s.placeOf(w.Request, n, names), n})
		}
		s.steps = append(s.steps, step)
	}
	return s
}

// placeOf counts the earlier writes as [fault.At] will.
func (s *survey) placeOf(w *history.Request, step int, names compare.Names) plan.Race {
	at := plan.Race{Request: evidence.MatchOf(w, names)}
	nth, first := 1, true
	for _, earlier := range s.writes {
		request := fault.Request{Verb: earlier.Verb, Resource: earlier.Spelled(), Namespace: earlier.Namespace, Name: earlier.Name}
		if w.Verb == earlier.Verb && fault.Match(at.Request).Matches(request) {
			first = false
			if earlier.inStep == step {
				nth++
			}
		}
	}
	if !first {
		at.Step, at.Nth = step, nth
	}
	return at
}

// canHold is false for the operator's start, which waits for its caches, and for a step that fast-forwards, which settles.
func (s *survey) canHold(n int) bool { return n > 0 && n < len(s.steps) && !s.steps[n].MovedClock }

// canLagFromTheStart is false if the step writes nothing else, since the lag would then only postpone the step.
func (s *survey) canLagFromTheStart(n int, resource string) bool {
	return slices.Contains(s.steps[n-1].Watched, resource) && !s.steps[n].byStep.Equal(sets.New(resource))
}

// places returns where a disturbance can happen, from a step on.
func (s *survey) places(d plan.Disturbance, from int) (places []plan.Race) {
	for n := from; n < len(s.steps); n++ {
		step := s.steps[n]
		switch d {
		case plan.Lag, plan.LagOwnWrites:
			places = append(places, s.lags(d, n)...)
		case plan.Missed:
			if s.canHold(n) && step.stepWrites > 1 {
				places = append(places, plan.Race{From: n, To: n})
			}
			if s.canHold(n) && s.canHold(n+1) {
				places = append(places, plan.Race{From: n, To: n + 1})
			}
		case plan.FailedRead:
			places = append(places, slices.DeleteFunc(slices.Clone(s.reads), func(read plan.Race) bool { return read.Step != n })...)
		}
	}
	for _, w := range s.writes {
		if w.inStep >= from {
			places = append(places, s.placesAt(d, w)...)
		}
	}
	return places
}

func (s *survey) placesAt(d plan.Disturbance, w write) (places []plan.Race) {
	switch {
	case d == plan.Crash, d == plan.LostReply, d == plan.Refusal,
		d == plan.Conflict && w.Expected != 0,
		d == plan.LostWithEvents && s.canHold(w.inStep) && slices.Contains(s.steps[w.inStep].Watched, w.Resource),
		d == plan.LastingRefusal && s.canHold(w.inStep) && w.place.Nth <= 1:
		return []plan.Race{w.place}
	case d == plan.OlderState && strings.HasPrefix(w.Verb, "delete") && !w.IsCall():
		// An older state does harm where it makes the operator repeat a deletion.
		for w.place.To = w.inStep + 1; w.place.To < len(s.steps); w.place.To++ {
			places = append(places, w.place)
		}
	}
	return places
}

// lags returns the resources that change in a step, lagging through that step and through the next too.
func (s *survey) lags(d plan.Disturbance, n int) (places []plan.Race) {
	step := s.steps[n]
	for _, resource := range sets.List(step.changed) {
		if !s.canHold(n) {
			break
		}
		wanted := s.canLagFromTheStart(n, resource)
		if d == plan.LagOwnWrites {
			wanted = step.byOperator.Has(resource) && (!wanted || step.byStep.Has(resource))
		}
		if wanted {
			places = append(places, plan.Race{Resource: resource, From: n, To: n})
		}
		if wanted && s.canHold(n+1) && !s.steps[n+1].byStep.Has(resource) {
			places = append(places, plan.Race{Resource: resource, From: n, To: n + 1})
		}
	}
	return places
}

// errUnsound is the cause if a plan cannot be raced, because it fails or varies without a race.
var errUnsound = errors.New("the scenario fails undisturbed")

// surveyRaces plays a plan undisturbed, and returns the surveys of those runs.
func surveyRaces(q *confirm.Inquiry, p plan.Plan) (surveys []*survey, err error) {
	last := q.Survey(p.Under(plan.Race{}), evidence.UsualRuns)
	runs := q.Runs[last.Plan.String()]
	switch {
	case q.Err != nil:
		return nil, q.Err
	case last.Run.Skipped != "":
		return nil, fmt.Errorf("%w: %s", errUnsound, last.Run.Skipped)
	case !last.Run.IsSound():
		return nil, fmt.Errorf("%w, in run %d: %s", errUnsound, len(runs), q.Hider.Hide(last.Run.Failures[0].Text))
	}
	for n, r := range runs {
		x := q.Nth(last.Plan, n)
		if odd := describeOddities(x); odd != "" {
			return nil, fmt.Errorf("%w: the undisturbed runs disagree, so a disturbed one cannot be judged; make the scenario repeatable, or add a Mask to Ignore. In run %d: %s",
				errUnsound, n+1, odd)
		}
		surveys = append(surveys, newSurvey(r, x.Names()))
	}
	return surveys, nil
}

func describeOddities(x evidence.Exhibit) string {
	var texts []string
	for _, d := range x.Oddities() {
		texts = append(texts, rules.Describe(d, "in the first run"))
	}
	return kube.Enumerate(texts)
}

// racesOf returns the races that any of the surveys gives, from a step on.
func racesOf(surveys []*survey, from int, without ...plan.Disturbance) (races []plan.Race) {
	for _, d := range plan.Disturbances {
		if !slices.Contains(without, d) {
			races = append(races, likeliestFirst(d, surveys, from)...)
		}
	}
	return races
}
