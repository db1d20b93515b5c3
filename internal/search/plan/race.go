package plan

import (
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// Race is one disturbance at one place. Its zero value disturbs nothing.
type Race struct {
	Disturbance Disturbance
	// Request selects requests, of which the race is about the Nth in a Step. Both are 0 for the first in the whole run.
	Request   Match `json:",omitzero"`
	Step, Nth int   `json:",omitempty"`
	// Resource is the one that lags.
	Resource string `json:",omitempty"`
	// From and To are the steps through which it lasts, or 0.
	From, To int `json:",omitempty"`
}

// Match selects requests, as that of package fault does.
type Match struct{ Verb, Resource, Namespace, Name string }

// Disturbance is a kind of race. Its value begins the race's name.
type Disturbance string

// The values of [Disturbance].
const (
	Crash          Disturbance = "crash after"
	LostReply      Disturbance = "lose the reply to"
	LostWithEvents Disturbance = "lose the reply and the events of"
	Refusal        Disturbance = "fail"
	// LastingRefusal outlasts the attempts that events and loops within a reconcile bring, so that only a retry can make up for it.
	LastingRefusal Disturbance = "keep failing"
	Conflict       Disturbance = "conflict on"
	Lag            Disturbance = "lag"
	// LagOwnWrites is for a cache that must first show the operator a step's write, or that it starts only in that step.
	LagOwnWrites Disturbance = "lag its own writes to"
	Missed       Disturbance = "miss"
	OlderState   Disturbance = "see the state before"
	FailedRead   Disturbance = "fail to"
)

// Disturbances take turns in this order. Those that have found most bugs come first, unless their timing is uncertain.
var Disturbances = []Disturbance{Crash, LostWithEvents, Refusal, Lag, LagOwnWrites, LostReply, Conflict, Missed, LastingRefusal, OlderState, FailedRead}

// Begins returns the step before which the race's faults are injected.
func (r Race) Begins() int { return max(r.Step, r.From) }

// String returns the race's name, which [ParseRace] reads.
func (r Race) String() string {
	switch {
	case r.Disturbance == "":
		return Undisturbed
	case r.Disturbance == Missed:
		return fmt.Sprintf("%s steps %d-%d", r.Disturbance, r.From, r.To)
	case r.Resource != "" && r.From == r.To:
		return fmt.Sprintf("%s %s in step %d", r.Disturbance, r.Resource, r.From)
	case r.Resource != "":
		return fmt.Sprintf("%s %s in steps %d-%d", r.Disturbance, r.Resource, r.From, r.To)
	}
	text := strings.TrimSpace(fmt.Sprintf("%s %s %s %s", r.Disturbance, r.Request.Verb, r.Request.Resource, path.Join(r.Request.Namespace, r.Request.Name)))
	if r.Nth > 0 {
		text += fmt.Sprintf(" #%d in step %d", r.Nth, r.Step)
	}
	if r.Disturbance == OlderState {
		text += fmt.Sprintf(" after step %d", r.To)
	}
	return text
}

const (
	requestSyntax = ` (?P<requested>\S+)(?: (?P<object>.+?))??(?: #(?P<nth>\d+) in step (?P<step>\d+))?`
	writeSyntax   = `(?P<verb>create|update|patch|delete|deletecollection)` + requestSyntax
)

// syntax returns what follows the disturbance in the name of a race.
func (d Disturbance) syntax() string {
	switch d {
	case Lag, LagOwnWrites:
		return `(?P<resource>[a-z0-9.-]+) in steps? (?P<from>[1-9]\d*)(?:-(?P<to>\d+))?`
	case Missed:
		return `steps (?P<from>[1-9]\d*)-(?P<to>\d+)`
	case OlderState:
		return writeSyntax + ` after step (?P<to>\d+)`
	case FailedRead:
		return `(?P<verb>get|list)` + requestSyntax
	}
	return writeSyntax
}

func (d Disturbance) parse(text string) Race {
	syntax := regexp.MustCompile("^" + string(d) + " " + d.syntax() + "$")
	match := syntax.FindStringSubmatch(text)
	if match == nil {
		return Race{}
	}
	part := func(name string) string {
		if i := syntax.SubexpIndex(name); i >= 0 {
			return match[i]
		}
		return ""
	}
	number := func(name string) int {
		n, _ := strconv.Atoi(part(name)) // 0 for a part that is absent
		return n
	}
	namespace, name, namespaced := strings.Cut(part("object"), "/")
	// A call to a stand-in is named by its URL's path.
	if !namespaced && part("verb") != "deletecollection" && part("verb") != "list" || namespace == "" {
		namespace, name = "", part("object")
	}
	return Race{
		Disturbance: d, Request: Match{part("verb"), part("requested"), namespace, name}, Step: number("step"), Nth: number("nth"),
		Resource: part("resource"), From: number("from"), To: max(number("from"), number("to")),
	}
}

// ParseRace reads the name of a race, for a plan with so many steps.
func ParseRace(text string, steps int) (Race, error) {
	text = strings.TrimSpace(text)
	for _, d := range Disturbances {
		if !strings.HasPrefix(text, string(d)) {
			continue
		}
		race := d.parse(text)
		switch last := max(race.To, race.Step); {
		case race.String() != text:
		case last > steps:
			return Race{}, fmt.Errorf("the plan %q names step %d, and the scenario has %d", text, last, steps)
		default:
			return race, nil
		}
	}
	return Race{}, fmt.Errorf("%q is not a plan; copy one from a finding, such as %q", text, "crash after create secrets default/key")
}

// Noun names a disturbance after the word "after".
func (d Disturbance) Noun() string {
	return map[Disturbance]string{
		Crash: "a crash", LostReply: "a lost reply", LostWithEvents: "a lost reply", Refusal: "a failed write", LastingRefusal: "failed writes",
		Conflict: "a conflict", Lag: "a cache has lagged", LagOwnWrites: "a cache has lagged", Missed: "missed events",
		OlderState: "a restart with an outdated cache", FailedRead: "a failed read",
	}[d]
}
