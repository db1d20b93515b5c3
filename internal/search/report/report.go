// Package report is the result of a search as one value, which it tells as text, as a page, as JSON and as JUnit XML.
package report

import (
	"errors"
	"slices"
	"strings"
	"time"
)

// The values of [Report.Verdict].
const (
	Passed        = "passed"
	HasFindings   = "findings"
	CouldNotJudge = "could not judge"
)

// Report is the result of a search.
type Report struct {
	// Verdict is "findings" if there are any, "passed" if the search has done all that it was asked to, and otherwise "could not judge".
	Verdict string `json:"verdict"`
	// Unjudged says what has kept the search from a whole verdict, such as a deadline or a sample that could not be created.
	Unjudged []string `json:"unjudged"`
	// Findings fail a test. The gravest come first.
	Findings []Finding `json:"findings"`
	// Notes are what an excuse applies to. They fail nothing.
	Notes []Finding `json:"notes"`
	// Accepted has the findings that the user has accepted.
	Accepted []Finding `json:"accepted"`
	// Excused counts, for each excuse, the findings that it has made notes.
	Excused map[string]int `json:"excused"`

	// Trials counts the cases that were tried. The runs that they are compared with, and replays, are not counted.
	Trials int `json:"trials"`
	// NotTried counts the cases that a limit or a deadline has left out.
	NotTried int `json:"notTried"`
	// NotTriggered counts the cases that could not be carried out or judged, such as a race whose write never came.
	NotTriggered int `json:"notTriggered"`
	// Tried has how long each case took, with its replays, and Untried the names of the others.
	Tried   map[string]time.Duration `json:"tried"`
	Untried []string                 `json:"untried"`
	// Unconfirmed has the differences that came too seldom to tell them from chance, each after its case.
	Unconfirmed []string `json:"unconfirmed"`
	// ByChance has the fields that were left out because they differ between undisturbed runs.
	ByChance []string `json:"byChance"`
	// Unmatched says which line of Accept, or which Replay, has matched nothing. That fails a test.
	Unmatched []string `json:"unmatched"`
	// Rewritten has, for each line of Accept that is in an earlier format, the lines that accept the same findings now.
	Rewritten map[string][]string `json:"-"`

	// Coverage is an audit's account of what it has not reached, in sentences. Fields and UnusedPermissions have its lists in full.
	Coverage          []string `json:"coverage"`
	Fields            []Field  `json:"fields"`
	UnusedPermissions []string `json:"unusedPermissions"`

	// Began is when the search began. Shard reads like "2/4", and is empty for a whole search.
	Began time.Time `json:"began"`
	Shard string    `json:"shard,omitempty"`
	// Command and Version are those of the program that has run the search, if it was not a test.
	Command string `json:"command,omitempty"`
	Version string `json:"version,omitempty"`
}

// Field says how far an audit has got with a field.
type Field struct {
	// Name reads like "Kiosk spec.size".
	Name string `json:"name"`
	// Reach is "changed something", "changed nothing", "not tried" or "no valid case".
	Reach string `json:"reach"`
}

// Finding is one cause of harm, with the cases that show it.
type Finding struct {
	// ID is its identity, which is also its line for Accept: the rule, the kind of the sample, and the resource and field that are wrong.
	ID string `json:"id"`
	// Rule is the name of the rule that is broken, such as "change-ignored". Excuse is that of the excuse that makes it a note, or "".
	Rule   string `json:"rule"`
	Excuse string `json:"excuse,omitempty"`
	// Grade says how grave it is: "a panic", "stuck", "a broken check", "wrong for good" or
	// "made or deleted too often", and for a note "minor", "healed" or "harmless".
	Grade string `json:"grade"`
	// Headline names the harm in at most 100 characters.
	Headline string `json:"summary"`
	// Plan names the case, the same from run to run. It is the value for Replay, and empty for what has gone wrong in an undisturbed run.
	Plan string `json:"case"`
	// Story says what was done, Expected what should have come of that, and Differences what did, one thing in each item.
	Story       string   `json:"done"`
	Expected    string   `json:"expected"`
	Differences []string `json:"happened"`
	// Details has more about each of the Differences.
	Details []Detail `json:"details"`
	// Source is the operator's line of code, as "file:line", where that is known.
	Source string `json:"source,omitempty"`
	Remedy string `json:"remedy"`
	// Command repeats it, if the search was run by a command.
	Command string `json:"command,omitempty"`
	// Kubectl is a shell script that shows it on any cluster. A race has none.
	Kubectl string `json:"kubectl,omitempty"`
	// Writes tells the steps, and the operator's reconciles and writes that led there.
	Writes []string `json:"writes"`
	// Missing has the writes that the operator has made in the undisturbed run, and not in this one.
	Missing []string `json:"missing"`
	// AlsoBy has the other cases that show it.
	AlsoBy []string `json:"alsoBy"`
	// Accept has the identity of each difference, with ID first. Ignore has the masks that would leave them out, in Go.
	Accept []string `json:"accept"`
	Ignore []string `json:"-"`
	// Pin has the calls that bring the same race about in an ordinary test.
	Pin string `json:"-"`
	// Timeline is the path of the run's page. Notes and accepted findings have none.
	Timeline string `json:"timeline,omitempty"`
	// Log has the lines of the operator's log. Only a replay fills it.
	Log []string `json:"log,omitempty"`
}

// Detail is one difference of a finding.
type Detail struct {
	ID string `json:"id"`
	// Case is the first that has shown it.
	Case string `json:"case"`
	// These are set if a field differs from that of another run.
	Object string `json:"object,omitempty"`
	Field  string `json:"field,omitempty"`
	Want   string `json:"want,omitempty"`
	Got    string `json:"got,omitempty"`
}

// Conclude sets the verdict. It returns an error unless the search has findings, or has a right to pass.
func (r *Report) Conclude() error {
	reasons := slices.Concat(r.Unjudged, r.Unmatched)
	switch {
	case len(r.Findings) > 0:
		r.Verdict = HasFindings
	case len(reasons) > 0:
		r.Verdict = CouldNotJudge
		return errors.New(strings.Join(reasons, "; "))
	default:
		r.Verdict = Passed
	}
	return nil
}

// Failed returns the report of a search that could not begin.
func Failed(err error) *Report {
	return &Report{Verdict: CouldNotJudge, Unjudged: []string{err.Error()}, Began: time.Now()}
}
