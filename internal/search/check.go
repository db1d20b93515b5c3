package search

import (
	"context"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// Check proposes cases. It may play scripts to learn which there are.
type Check interface {
	Cases(context.Context, *Lab) ([]Case, error)
}

// Parser is a check that can make a case from its name, although it has not proposed that one. It is asked after Cases.
type Parser interface {
	Parse(name string) (Case, error)
}

// Case is one thing to try.
type Case struct {
	// Name is stable and unique. It is the value for Replay, and decides the shard.
	Name string
	// Kind groups cases. The kinds take turns, in the order in which they were first proposed.
	Kind string
	// Family says how far an Accept reaches: to the same difference in all cases of one family. It may be empty.
	Family string
	// Try plays one or more scripts and judges their runs. It is called again to confirm a
	// difference, and with a pool in any lab and beside other cases. An error ends the search.
	Try func(context.Context, *Lab) (Outcome, error)
}

// Outcome is what one try of a case has shown.
type Outcome struct {
	// Skipped is set if the case could not be carried out. It counts as not triggered.
	Skipped bool
	// Story is the case in words, as a sentence without its full stop.
	Story string
	// Differences must include the run's Failures, if those count.
	Differences []Difference
	// Run is the one that is told, and Beside the one that it was compared with. Either may be nil.
	Run, Beside *Recording
	// Focus is the record of Run that the story points to, or 0.
	Focus history.Seq
	// Pin is Go code that brings the case about in an ordinary test, or "".
	Pin string
}

// Difference is one thing that is wrong. Those with one Key are one finding, whichever cases show it.
// Keys that exactly the same cases show are told together.
type Difference struct {
	// Key must be equal from run to run; [Lab.Plain] makes a text so. Text is for people, and is Key by default.
	Key, Text string
	Grade     Grade
	// Mask would leave it out of the comparison. It is zero if none would.
	Mask compare.Mask
	// Certain is set if to see it once is proof, as for a panic. Others must come again in replays.
	Certain bool

	// Object and Field are set by [Lab.Compare]. Field has the baseline's value as Before, and no Path unless a field differs.
	Object compare.ID
	Field  objdiff.Field

	// baseline is what it differs from, or nil. stands then reports whether it still does, by all that has been learnt since.
	baseline *Baseline
	stands   func() bool
}

// Grade says how grave a difference is.
type Grade string

// The values of [Grade], the gravest first. Healed and Harmless make a note, and the others a finding.
const (
	Panicked Grade = "a panic"
	Stuck    Grade = "stuck"
	Broken   Grade = "a broken check"
	Wrong    Grade = "wrong for good"
	Wasteful Grade = "made or deleted too often"
	Healed   Grade = "healed"
	Harmless Grade = "harmless"
)

var grades = []Grade{Panicked, Stuck, Broken, Wrong, Wasteful, Healed, Harmless}

func (g Grade) isNote() bool { return g == Healed || g == Harmless }
