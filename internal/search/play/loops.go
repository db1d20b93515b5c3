package play

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/run/settle"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

const (
	// An operator that updates one object loopUpdates times in a row, with no cause but its own writes, is in a loop.
	loopUpdates = 100
	// A hasty run ends after hastyUpdates already, and so does one in which the operator has made loopRequests requests meanwhile.
	hastyUpdates, loopRequests = 15, 600
	// If it never finishes, then fewUpdates show that a loop is why, however slowly that turns.
	fewUpdates = 10
	// A survey with running pods ends after so many dials that the fence has refused in one step, since each may come with retries and pauses.
	surveyDials = 60
)

var errDials = errors.New("it keeps dialling what cannot be reached")

// limitWait returns the context of one wait for the operator. It ends at the step's limit, or
// as soon as the operator is in a loop of writes or dials, or asks for endpoints that are not there.
func (t *trial) limitWait(ctx context.Context) (context.Context, func()) {
	limited, cancel := poll.Within(ctx, t.stepLimit())
	watched, end := context.WithCancelCause(limited)
	seen, log := history.Now(), t.running.History()
	countsDials, lacksEndpoints := t.care.Surveys && t.plan.Pods == plan.PodsRun && t.HasNodes(), t.lacksEndpoints
	go func() {
		updates, dials, requests := map[history.Object]int{}, 0, 0
		for poll.Pause(watched, time.Second/4) == nil {
			records, _ := log.Since(seen) // a loop shows in what is left
			for _, r := range records {
				seen = r.Seq
				switch c := r.Change; {
				case lacksEndpoints && asksForEndpoints(r):
					end(errEndpoints)
				case r.Mark != nil && r.Mark.Kind == history.DialRefused:
					if dials++; dials > surveyDials && countsDials {
						end(errDials)
					}
				case r.Mark != nil && r.Mark.Kind == history.TimerFired, c != nil && !facts.IsRoutineChange(c) && (len(c.Before) == 0 || len(c.After) == 0) && !isDerived(c):
					clear(updates)
					requests = 0
				case r.Request != nil && r.Actor.Role == history.Operator && !r.Request.Cached:
					requests++
				case c != nil && !facts.IsRoutineChange(c):
					if updates[c.Object]++; updates[c.Object] > loopUpdates || (t.care.Hasty || requests > loopRequests) && updates[c.Object] > hastyUpdates {
						end(settle.ErrLoop)
					}
				}
			}
		}
	}()
	return watched, func() {
		end(nil)
		cancel()
	}
}

// isDerived reports whether Kubernetes makes such objects for each new pod template, so that they are no sign of the operator's progress.
func isDerived(c *history.Change) bool {
	return c.Resource == "replicasets.apps" || c.Resource == facts.Revisions
}

// findLoop returns the field that the operator has changed most often in the present step. Of several, it takes the same in every run.
func (t *trial) findLoop() (_ played.Failure, found bool) {
	type place struct {
		history.Object
		field string
	}
	changes, latest, most := map[place]int{}, map[place]*history.Record{}, 0
	all := t.run.Changes(t.run.Last())
	for _, change := range all[max(0, len(all)-5*loopUpdates):] {
		fields := played.Fields(change.Change)
		if len(fields) == 0 {
			fields = []objdiff.Field{{}} // it is created and deleted again and again
		}
		for _, f := range fields {
			at := place{change.Change.Object, f.Path}
			changes[at], latest[at] = changes[at]+1, change
			most = max(most, changes[at])
		}
	}
	if most < fewUpdates {
		return played.Failure{}, false
	}
	maps.DeleteFunc(changes, func(_ place, n int) bool { return n < most/2 })
	// A status most likely only follows what else is rewritten.
	order := func(p place) string { return fmt.Sprint(objdiff.Within(p.field, "status"), p) }
	first := slices.MinFunc(slices.Collect(maps.Keys(changes)), func(a, b place) int { return strings.Compare(order(a), order(b)) })
	write := t.run.WriterOf(latest[first])
	return played.Failure{
		Kind: played.Looping, Object: first.Object, Detail: first.field, Source: write.Request.Source, Focus: write.Seq,
		Text: fmt.Sprintf("a write loop: the operator has changed %s at least %d times, and goes on", strings.TrimSpace(first.String()+" "+first.field), changes[first]),
	}, true
}
