package explore

import (
	"fmt"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// Report is the result of a search.
type Report struct {
	// Trials counts the plans that were run. Undisturbed runs and the replays that confirm a finding are not counted.
	Trials int
	// Findings has one finding for each different way in which the scenario ended.
	Findings []Finding
	// Accepted has the findings that [Scenario.Accept] names.
	Accepted []Finding
	// NotTried counts the plans that the deadline or MaxTrials left out.
	NotTried int
	// NotTriggered counts the trials whose write never came, or whose steps cannot be done under their plan.
	NotTriggered int
	// Unconfirmed has the plans that ended differently once, but not in each replay.
	Unconfirmed []string
}

func (r *Report) String() string {
	text := counted(r.Trials, "trial") + ", " + counted(len(r.Findings), "finding")
	for _, part := range []struct {
		n    int
		what string
	}{{len(r.Accepted), "accepted"}, {r.NotTried, "plans not tried"}, {r.NotTriggered, "never triggered"}, {len(r.Unconfirmed), "not confirmed by a replay"}} {
		if part.n > 0 {
			text += fmt.Sprintf(", %d %s", part.n, part.what)
		}
	}
	if len(r.Unconfirmed) > 0 {
		text += ": " + kube.Enumerate(r.Unconfirmed)
	}
	return text
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// Finding is a disturbance after which the scenario ends differently.
type Finding struct {
	// Plan names the disturbance, the same from run to run. It is the value for [Scenario.Replay] and [Scenario.Accept].
	Plan string
	// Story is the plan in words.
	Story string
	// Differences says what went wrong, one thing in each item.
	Differences []string
	// Writes has the steps and the operator's writes that led there.
	Writes []string
	// AlsoBy has the other plans that end in the same way.
	AlsoBy []string
}

// String tells the whole finding.
func (f Finding) String() string {
	var text strings.Builder
	list := func(heading string, lines []string) {
		fmt.Fprintln(&text, heading)
		for _, line := range lines {
			fmt.Fprintln(&text, "    "+strings.ReplaceAll(line, "\n", "\n      "))
		}
	}
	list(f.Story+". Then:", f.Differences)
	list("What led to it:", f.Writes)
	if len(f.AlsoBy) > 0 {
		fmt.Fprintf(&text, "Other plans that end the same way: %s\n", kube.Enumerate(f.AlsoBy))
	}
	fmt.Fprintf(&text, "To run only this, add to the scenario:\n    Replay: %q,", f.Plan)
	return text.String()
}
