package explore

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// disturbance is a kind of plan, and the words with which its name begins.
type disturbance string

// The disturbances, with those first whose timing is most certain. Of plans with one outcome, the first is reported.
const (
	undisturbed    disturbance = ""
	crash          disturbance = "crash after"
	refusal        disturbance = "fail"
	conflict       disturbance = "conflict on"
	lag            disturbance = "lag"
	lagOwnWrites   disturbance = "lag its own writes to"
	lostWithEvents disturbance = "lose the reply and the events of"
	lostReply      disturbance = "lose the reply to"
	missed         disturbance = "miss"
	olderState     disturbance = "see the state before"
)

var disturbances = []disturbance{crash, refusal, conflict, lag, lagOwnWrites, lostWithEvents, lostReply, missed, olderState}

// target picks out one write. The first of its name needs no step and no number.
type target struct {
	write     string // such as "create secrets default/key"
	step, nth int    // nth is 0 for the first in the whole run, and else counts within the step
}

func (t target) String() string {
	if t.nth == 0 {
		return t.write
	}
	return fmt.Sprintf("%s #%d in step %d", t.write, t.nth, t.step)
}

// plan is one disturbance at one place.
type plan struct {
	kind   disturbance
	target target
	// resource is the one that lags.
	resource string
	// from and to are the steps through which events are held. The restart of olderState comes after step to.
	from, to int
}

func (p plan) String() string {
	switch p.kind {
	case lag, lagOwnWrites:
		return fmt.Sprintf("%s %s in step %d", p.kind, p.resource, p.from)
	case missed:
		return fmt.Sprintf("%s steps %d-%d", p.kind, p.from, p.to)
	case olderState:
		return fmt.Sprintf("%s %s after step %d", p.kind, p.target, p.to)
	}
	return fmt.Sprintf("%s %s", p.kind, p.target)
}

var planSyntax = regexp.MustCompile(`^(?P<kind>[a-z ]+?) (?:` +
	`(?P<write>(?:create|update|patch|delete|deletecollection) \S+(?: .+?)??)(?: #(?P<nth>\d+) in step (?P<step>\d+))?(?: after step (?P<after>\d+))?|` +
	`(?P<resource>[a-z0-9.-]+) in step (?P<in>\d+)|steps (?P<from>\d+)-(?P<to>\d+))$`)

// parsePlan reads a plan's name, for a scenario with so many steps.
func parsePlan(text string, steps int) (p plan, err error) {
	text = strings.TrimSpace(text)
	if match := planSyntax.FindStringSubmatch(text); match != nil {
		part := func(name string) string { return match[planSyntax.SubexpIndex(name)] }
		number := func(name string) int {
			n, _ := strconv.Atoi(part(name)) // 0 for a part that is absent
			return n
		}
		p = plan{disturbance(part("kind")), target{part("write"), number("step"), number("nth")}, part("resource"),
			number("from") + number("in"), number("to") + number("in") + number("after")}
	}
	if !slices.Contains(disturbances, p.kind) || p.String() != text || p.from > p.to || p.hidesStates() && p.from == 0 {
		return plan{}, fmt.Errorf("%q is not a plan; copy one from a finding, such as %q", text, "crash after create secrets default/key")
	}
	if last := max(p.to, p.target.step); last > steps {
		return plan{}, fmt.Errorf("the plan %q names step %d, and the scenario has %d", text, last, steps)
	}
	return p, nil
}

// hidesStates reports whether the plan may rightly keep the operator from acting on a state.
func (p plan) hidesStates() bool { return p.kind == lag || p.kind == lagOwnWrites || p.kind == missed }

// holdsAtAWrite reports whether events are held from one of the operator's writes on.
func (p plan) holdsAtAWrite() bool { return p.kind == lagOwnWrites || p.kind == lostWithEvents }
