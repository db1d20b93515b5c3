package races

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search"
)

// disturbance is a kind of plan.
type disturbance struct {
	// words begin the names of its plans.
	words  string
	family family
	form   form
	// propose returns the places at which it can happen in an undisturbed run.
	propose func(*survey) []place
	// faults returns what is injected. watched has the resources that the operator watches then.
	faults func(at place, watched []string) []fault.Fault
	// end is set for faults that last until the operator has done what it can. It removes them.
	end func(context.Context, *attempt, *search.Trial) error
	// pinEnd tells a user how to do what end does.
	pinEnd string
	// story says what has happened.
	story func(told) string
}

// told has the parts of a story.
type told struct {
	place
	// doing reads like "creating Secret default/key", and next likewise, or is "". during reads like "step 2 (resize)".
	doing, next, during string
}

// The disturbances take turns in this order. Those that have found most bugs come first, unless their timing is uncertain.
var disturbances = []*disturbance{crash, lostWithEvents, refusal, lag, lagOwnWrites, lostReply, conflict, missed, lastingRefusal, olderState}

// family groups the disturbances that show a bug in the same way.
type family string

const (
	interrupted family = "a write is interrupted"
	outdated    family = "a cache is outdated"
	unseen      family = "a state is never seen"
)

// form says how a place is spelled.
type form int

const (
	atWrite         form = iota // "create secrets default/key", then perhaps "#2 in step 1"
	atWriteThenStep             // the same, and "after step 3"
	resourceInSteps             // "pods in step 1" or "pods in steps 1-2"
	inSteps                     // "steps 1-2"
)

// place is where a disturbance happens.
type place struct {
	// write selects writes, of which it is about the nth in a step. Both are 0 for the first in the whole run.
	write     fault.Match
	step, nth int
	// resource is the one that lags.
	resource string
	// from and to are the steps through which it lasts, or 0.
	from, to int
}

// when returns a fault that begins at the place's write.
func (at place) when(f fault.Fault) fault.Fault {
	trigger := fault.At{Match: at.write, Fault: f}
	if at.nth > 1 {
		trigger.Nth = at.nth
	}
	return trigger
}

// counted is like when, for a fault that selects the place's writes itself, and so needs no trigger for the first.
func (at place) counted(f fault.Fault) fault.Fault {
	if at.nth > 1 {
		return at.when(f)
	}
	return f
}

// plan is one disturbance at one place.
type plan struct {
	*disturbance
	place
}

// begins returns the step before which the faults are injected.
func (p plan) begins() int { return max(p.step, p.from) }

// hidesStates reports whether the plan may rightly have kept the operator from acting on a state. A lag that hides only its own writes has not.
func (p plan) hidesStates(r *search.Recording) bool {
	if p.form != resourceInSteps || p.from < p.to || p.from > r.Last() {
		return p.from > 0
	}
	return slices.ContainsFunc(r.During(p.from), func(record *history.Record) bool {
		return record.Change != nil && record.Change.Resource == p.resource && !r.ByOperator(r.WriterOf(record))
	})
}

func (p plan) String() string {
	switch {
	case p.form == inSteps:
		return fmt.Sprintf("%s steps %d-%d", p.words, p.from, p.to)
	case p.form == resourceInSteps && p.from == p.to:
		return fmt.Sprintf("%s %s in step %d", p.words, p.resource, p.from)
	case p.form == resourceInSteps:
		return fmt.Sprintf("%s %s in steps %d-%d", p.words, p.resource, p.from, p.to)
	}
	text := strings.TrimSpace(fmt.Sprintf("%s %s %s %s", p.words, p.write.Verb, p.write.Resource, path.Join(p.write.Namespace, p.write.Name)))
	if p.nth > 0 {
		text += fmt.Sprintf(" #%d in step %d", p.nth, p.step)
	}
	if p.form == atWriteThenStep {
		text += fmt.Sprintf(" after step %d", p.to)
	}
	return text
}

const writeSyntax = `(?P<verb>create|update|patch|delete|deletecollection) (?P<written>\S+)(?: (?P<object>.+?))??(?: #(?P<nth>\d+) in step (?P<step>\d+))?`

var syntax = map[form]*regexp.Regexp{
	atWrite:         regexp.MustCompile(`^` + writeSyntax + `$`),
	atWriteThenStep: regexp.MustCompile(`^` + writeSyntax + ` after step (?P<to>\d+)$`),
	resourceInSteps: regexp.MustCompile(`^(?P<resource>[a-z0-9.-]+) in steps? (?P<from>[1-9]\d*)(?:-(?P<to>\d+))?$`),
	inSteps:         regexp.MustCompile(`^steps (?P<from>[1-9]\d*)-(?P<to>\d+)$`),
}

func parsePlace(text string, f form) (at place, ok bool) {
	match := syntax[f].FindStringSubmatch(text)
	part := func(name string) string {
		if i := syntax[f].SubexpIndex(name); i >= 0 && match != nil {
			return match[i]
		}
		return ""
	}
	number := func(name string) int {
		n, _ := strconv.Atoi(part(name)) // 0 for a part that is absent
		return n
	}
	namespace, name, namespaced := strings.Cut(part("object"), "/")
	if !namespaced && part("verb") != "deletecollection" {
		namespace, name = "", namespace
	}
	return place{
		write: fault.Match{Verb: part("verb"), Resource: part("written"), Namespace: namespace, Name: name}, step: number("step"), nth: number("nth"),
		resource: part("resource"), from: number("from"), to: max(number("from"), number("to")),
	}, match != nil
}

// parsePlan reads a plan's name, for a script with so many steps.
func parsePlan(text string, steps int) (plan, error) {
	text = strings.TrimSpace(text)
	for _, d := range disturbances {
		at, ok := parsePlace(strings.TrimPrefix(text, d.words+" "), d.form)
		p := plan{d, at}
		switch last := max(at.to, at.step); {
		case !ok || p.String() != text:
		case last > steps:
			return plan{}, fmt.Errorf("the plan %q names step %d, and the scenario has %d", text, last, steps)
		default:
			return p, nil
		}
	}
	return plan{}, fmt.Errorf("%q is not a plan; copy one from a finding, such as %q", text, "crash after create secrets default/key")
}
