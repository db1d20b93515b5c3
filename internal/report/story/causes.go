package story

import (
	"cmp"
	"slices"
	"strings"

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
	rankEarlyStatus
	rankEarlyRead
	rankNoTimer
	rankFinalizer
	rankMixedClocks
	rankEarlierRefusal
	rankOverlap
	// From here on, a cause is too weak to open a story.
	rankDroppedSpec
	rankStaleWrite
	rankUnheardElsewhere
	// rankUnrelated is added to the rank of a cause that cannot explain what the test last read.
	rankUnrelated
)

// cause is something in the history that can explain a failure.
type cause struct {
	// gist is the cause in one short sentence, and line is the evidence.
	gist string
	line
	rank rank
	// seq is the record that shows it.
	seq history.Seq
	// like is equal for causes of one kind. Only the likeliest of them is told.
	like string
}

// headline returns the gist, and below it any evidence. A short error belongs to the gist.
func (c cause) headline() []line {
	const short = 80
	gist := line{text: "likeliest cause: " + c.gist, link: c.seq}
	if len(c.quote) <= short {
		gist.quote, c.quote = c.quote, ""
	}
	if c.text == "" && c.quote == "" {
		return []line{gist}
	}
	return []line{gist, {"  " + cmp.Or(c.text, "it says"), c.quote, c.seq}}
}

// whole returns the gist and the evidence as one line.
func (c cause) whole() line {
	return line{strings.TrimSuffix(c.gist+"; "+c.text, "; "), c.quote, c.seq}
}

func (sc *scene) causes() []cause {
	found := slices.Concat(
		sc.failingRuns(), sc.refusals(), sc.stoppedOperators(), sc.droppedFields(),
		sc.unheardByRuns(), sc.unheardActions(), sc.unwatchedByProcesses(), sc.missingTimer(), sc.realClock(), sc.mixedClocks(),
		sc.lateWrite(), sc.earlyRead(), sc.overlap(), sc.staleReads(), sc.stuckObjects(), sc.leftBehind(),
	)
	bears := sc.bearsOnLastRead()
	for i, c := range found {
		if !bears(c) {
			found[i].rank += rankUnrelated
		}
	}
	slices.SortStableFunc(found, func(a, b cause) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(b.seq, a.seq)) })
	return firstOfEach(found, func(c cause) string { return cmp.Or(c.like, c.gist) })
}
