package races

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/fault"
)

const pinLag = "remove the fault once the operator has done what it can"

var lag = &disturbance{
	words: "lag", family: outdated, form: resourceInSteps,
	propose: func(s *survey) []place { return s.lags(s.canLagFromTheStart) },
	faults:  func(at place, _ []string) []fault.Fault { return []fault.Fault{holdEvents(at.resource)} },
	end:     release, pinEnd: pinLag,
	story: func(t told) string {
		return fmt.Sprintf("The operator's cache of %s lagged behind the others through %s", t.resource, t.during)
	},
}

// lagOwnWrites is for a cache that must first show the operator a step's write, or that it starts only in that step.
var lagOwnWrites = &disturbance{
	words: "lag its own writes to", family: outdated, form: resourceInSteps,
	propose: func(s *survey) []place {
		return s.lags(func(n int, resource string) bool {
			return s.steps[n].byOperator.Has(resource) && (!s.canLagFromTheStart(n, resource) || s.steps[n].byStep.Has(resource))
		})
	},
	faults: func(at place, _ []string) []fault.Fault {
		return []fault.Fault{fault.At{Match: fault.Match{Resource: at.resource + "/*"}, Fault: holdEvents(at.resource)}}
	},
	end: release, pinEnd: pinLag,
	story: func(t told) string {
		return fmt.Sprintf("The operator's cache of %s lagged behind its own writes through %s", t.resource, t.during)
	},
}

func holdEvents(resource string) fault.Fault {
	return fault.HoldEvents{Match: fault.Match{Resource: resource}}
}

func withoutSubresource(spelled string) string {
	resource, _, _ := strings.Cut(spelled, "/")
	return resource
}

// canLagFromTheStart is false if the step writes nothing else, since the lag would then only postpone the step.
func (s *survey) canLagFromTheStart(n int, resource string) bool {
	return s.steps[n-1].Watched.Has(resource) && !s.steps[n].byStep.Equal(sets.New(resource))
}

// lags proposes the resources that change in a step, through that step and through the next too.
func (s *survey) lags(wanted func(n int, resource string) bool) (places []place) {
	for n := range s.steps {
		for _, resource := range sets.List(s.steps[n].changed) {
			if !s.canHold(n) || !wanted(n, resource) {
				continue
			}
			places = append(places, place{resource: resource, from: n, to: n})
			if s.canHold(n+1) && !s.steps[n+1].byStep.Has(resource) {
				places = append(places, place{resource: resource, from: n, to: n + 1})
			}
		}
	}
	return places
}
