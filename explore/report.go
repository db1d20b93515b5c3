package explore

import (
	"fmt"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// Report is the result of a search.
type Report struct {
	// Trials counts the plans that were run. Undisturbed runs and the replays that confirm a finding are not counted.
	Trials int
	// Findings fail a test. The gravest come first.
	Findings []Finding
	// Notes are real differences that do no lasting harm. They fail nothing.
	Notes []Finding
	// Accepted has the findings that [Scenario.Accept] names.
	Accepted []Finding
	// NotTried counts the plans that the deadline or MaxTrials left out.
	NotTried int
	// NotTriggered counts the trials whose write never came, or whose steps cannot be done under their plan.
	NotTriggered int
	// Unconfirmed has the differences that came too seldom to tell them from chance, each after its plan.
	Unconfirmed []string
	// ByChance has the fields that were left out because they differ between undisturbed runs.
	ByChance []string
	// Unmatched says which line of Accept, or which Replay, has matched nothing. That fails a test.
	Unmatched []string
	// Tried has how long each plan took, with its replays, and Untried the names of the others.
	Tried   map[string]time.Duration
	Untried []string
	// Coverage is an audit's account of what it has not reached.
	Coverage []string
}

// String gives the counts, and then what neither fails a test nor is a note.
func (r *Report) String() string {
	text := counted(r.Trials, "trial") + ", " + counted(len(r.Findings), "finding")
	if len(r.Notes) > 0 {
		text += ", " + counted(len(r.Notes), "note")
	}
	for _, part := range []struct {
		n    int
		what string
	}{{len(r.Accepted), "accepted"}, {r.NotTried, "not tried"}, {r.NotTriggered, "never triggered"}} {
		if part.n > 0 {
			text += fmt.Sprintf(", %d %s", part.n, part.what)
		}
	}
	text += section("Not confirmed by replays:", r.Unconfirmed, len(r.Unconfirmed))
	text += section("Not compared, since it differs by chance:", r.ByChance, linesShown)
	return text + section("Coverage:", r.Coverage, len(r.Coverage))
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// Finding is one difference, with the plans that lead to it. Differences that exactly the same plans lead to are told together.
type Finding struct {
	// Plan names the disturbance, the same from run to run. It is the value for [Scenario.Replay].
	// It is empty for what has gone wrong in an undisturbed run.
	Plan string
	// Grade says how grave it is: "a panic", "stuck", "a broken check", "wrong for good" or
	// "made or deleted too often", and for a note "healed" or "harmless".
	Grade string
	// Story is the plan in words.
	Story string
	// Differences says what went wrong, one thing in each item.
	Differences []string
	// Writes tells the steps, and the operator's reconciles and writes that led there.
	Writes []string
	// Missing has the writes that only the run has made with which this one was compared.
	Missing []string
	// AlsoBy has the other plans that lead to the same differences.
	AlsoBy []string
	// Accept has a line for [Scenario.Accept] for each difference, and Ignore the masks that would leave them out, in Go.
	Accept []string
	Ignore []string
	// Pin has the calls that bring the same disturbance about in an ordinary test.
	Pin string
	// Timeline is the path of the run's page. Notes and accepted findings have none.
	Timeline string
	// Log is the operator's, in a replay.
	Log []string
}

// linesShown bounds the lists that only repeat one point.
const linesShown = 8

// Summary tells what has happened, and how to go on.
func (f Finding) Summary() string { return f.headline() + f.advice() }

// String tells the whole finding.
func (f Finding) String() string {
	text := f.headline() + section("What led to it:", f.Writes, len(f.Writes)) +
		section("Writes that only the other run made, which need not be the right one:", f.Missing, len(f.Missing)) +
		section("The operator's log:", f.Log, len(f.Log))
	if len(f.AlsoBy) > 0 {
		text += "\nOther plans that lead to it: " + kube.Enumerate(f.AlsoBy)
	}
	if f.Pin != "" {
		text += section("To pin it in an ordinary test:", []string{f.Pin}, 1)
	}
	return text + f.advice()
}

func (f Finding) headline() string {
	return strings.TrimPrefix(section(fmt.Sprintf("%s. Then (%s):", f.Story, f.Grade), f.Differences, linesShown), "\n")
}

func (f Finding) advice() (text string) {
	if f.Timeline != "" {
		text += "\nIts timeline: " + f.Timeline
	}
	if f.Plan != "" {
		text += fmt.Sprintf("\nTo run only this, set STEADYENV_REPLAY=%s, or add:\n    Replay: %q,", kube.ShellQuote(f.Plan), f.Plan)
	}
	var quoted []string
	for _, line := range f.Accept {
		quoted = append(quoted, fmt.Sprintf("%q", line))
	}
	if len(quoted) > 0 {
		text += "\nTo accept it:\n    Accept: []string{" + strings.Join(quoted, ", ") + "},"
	}
	if len(f.Ignore) > 0 {
		text += "\nTo leave it out of all comparisons:\n    Ignore: []explore.Mask{" + strings.Join(f.Ignore, ", ") + "},"
	}
	return text
}

// section returns a heading and at most so many indented lines, each after a line break. It is empty without lines.
func section(heading string, lines []string, most int) string {
	if len(lines) == 0 {
		return ""
	}
	text := "\n" + heading
	for _, line := range lines[:min(len(lines), most)] {
		text += "\n    " + strings.ReplaceAll(line, "\n", "\n    ")
	}
	if len(lines) > most {
		text += fmt.Sprintf("\n    (%d more)", len(lines)-most)
	}
	return text
}
