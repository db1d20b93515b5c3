package played

import (
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// Habits are what makes an operator slow to finish. A run waits for no more than it is told to expect.
type Habits struct {
	// HealsLate is set if an error has gone away only after the first quick retries.
	HealsLate bool
	// Polls is set if it has gone on after a requeue.
	Polls bool
	// Ponders is set if it has gone on only after a requeue that brought nothing.
	Ponders bool
	// Waits is set if the operator has gone on only after some time had passed.
	Waits bool
	// Silence is the longest for which an operator that cannot be seen into has been silent and then gone on.
	Silence time.Duration
	// SlowestStep is the longest that a step has taken and gone well.
	SlowestStep time.Duration
	// Restless is what the operator changes at every requeue.
	Restless []compare.Mask
}

// With returns the habits that either has.
func (h Habits) With(other Habits) Habits {
	h.HealsLate, h.Ponders, h.Waits = h.HealsLate || other.HealsLate, h.Ponders || other.Ponders, h.Waits || other.Waits
	h.Polls = h.Polls || other.Polls
	h.Silence, h.SlowestStep = max(h.Silence, other.Silence), max(h.SlowestStep, other.SlowestStep)
	h.Restless = slices.Concat(h.Restless, other.Restless)
	return h
}

// Exceed reports whether a run that expected only the other habits would have been cut short.
func (h Habits) Exceed(other Habits) bool {
	return h.HealsLate && !other.HealsLate || h.Ponders && !other.Ponders || h.Waits && !other.Waits || h.Silence > other.Margin()
}

// Margin returns how long a silence must last to outlast the longest one so far.
func (h Habits) Margin() time.Duration { return h.Silence + h.Silence/3 }

// Care says how long a run waits for the operator.
type Care struct {
	Habits
	// Surveys is set for the first runs of a sample or a scenario, which look out for every habit.
	Surveys bool
	// Suspects are steps after which something has been wrong in another run. The operator gets all the time that it may need there.
	Suspects []int
	// Hasty has a run take fewer updates for a loop of writes. Such a failure proves nothing by itself.
	Hasty bool
	// Screens is set for a run that decides nothing. After a change, it fires the requeues only of an operator that polls.
	Screens bool
	// Names returns the random names in a state, so that a step can find its target.
	Names func(*facts.State) compare.Names
}
