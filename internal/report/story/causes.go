package story

import (
	"cmp"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// rank orders causes, the likeliest first. What a correct operator never does comes before what it often does.
type rank int

const (
	rankPanic rank = iota
	rankDenied
	rankTestRefused
	rankDuplicate
	rankRetry
	rankStopped
	rankDropped
	rankLateWrite
	rankUnheard
	rankUnscheduled
	rankIgnoredRefusal
	rankLeftBehind
	rankStaleDeed
	rankEarlyRead
	rankNoTimer
	rankFinalizer
	rankEarlierRefusal
	rankOverlap
	// From here on, a cause is too weak to open a story.
	rankDroppedSpec
	rankStaleWrite
	rankUnheardElsewhere
)

// cause is something in the history that can explain a failure.
type cause struct {
	line
	rank rank
	// seq is the record that shows it.
	seq history.Seq
	// like is equal for the causes of which only the likeliest is told.
	like string
}

func (sc *scene) causes() (causes []cause) {
	found := slices.Concat(
		sc.failingRuns(), sc.refusals(), sc.stoppedOperators(), sc.droppedFields(),
		sc.unheardByRuns(), sc.unheardActions(), sc.unwatchedByProcesses(), sc.missingTimer(),
		sc.lateWrite(), sc.earlyRead(), sc.overlap(), sc.staleReads(), sc.stuckObjects(), sc.leftBehind(),
	)
	slices.SortStableFunc(found, func(a, b cause) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(b.seq, a.seq)) })
	for _, alike := range groupBy(found, func(c cause) string { return cmp.Or(c.like, c.text) }) {
		causes = append(causes, alike[0])
	}
	return causes
}
