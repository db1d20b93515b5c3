package story

import (
	"fmt"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// missingTimer finds a FastForward that had nothing to fire.
func (sc *scene) missingTimer() []cause {
	if sc.action == nil || !isFastForward(sc.action) || len(sc.lastRuns) == 0 {
		return nil
	}
	for _, r := range sc.lastRuns {
		if r.Seq > sc.action.Seq || r.result == nil || r.result.Result.RequeueAfter > 0 {
			return nil
		}
	}
	text := sc.Mark(sc.action) + ", and no reconcile ran"
	return []cause{{gist: "no reconcile had asked for a RequeueAfter", line: line{text: text}, rank: rankNoTimer, seq: lastOf(sc.lastRuns).Seq}}
}

// realClock finds a timer that a FastForward has fired, and that the reconcile has then set for slightly less than before. That shows a
// countdown by the real clock, since a reconcile that polls asks for the same time again.
func (sc *scene) realClock() (causes []cause) {
	if sc.action == nil || !isFastForward(sc.action) {
		return nil
	}
	for _, last := range sc.lastRuns {
		before := lastOf(filter(sc.runsOf[last.task()], func(r *run) bool { return r.Seq < sc.action.Seq }))
		if before == nil || before.result == nil || last.result == nil {
			continue
		}
		first, again := before.result.Result.RequeueAfter, last.result.Result.RequeueAfter
		if again < first && first-again < first/20 {
			text := "if it counts down by time.Now, use testhook.Clock, or run the operator as a Command with Package"
			gist := fmt.Sprintf("%s still waits for %s after the FastForward", last, again.Round(time.Second))
			causes = append(causes, cause{gist: gist, line: line{text: text}, rank: rankNoTimer, seq: last.Seq})
		}
	}
	return causes
}

// mixedClocks finds a reconcile that goes by testhook.Clock after a FastForward, and has acted at once on a new time from the real clock.
func (sc *scene) mixedClocks() (causes []cause) {
	for _, record := range filter(sc.records, func(r *history.Record) bool { return r.Result != nil && r.Result.Lead > clockSlack }) {
		r := sc.runs[record.Result.Reconcile]
		if r == nil {
			continue
		}
		for _, seq := range r.Reconcile.Triggers {
			change, path := sc.realTimeIn(sc.At(seq))
			// Only a reconcile that has changed more than such times can have drawn a conclusion from one.
			if deed := findLast(r.requests, sc.changedMoreThanTimes); path != "" && deed != nil {
				gist := fmt.Sprintf("%s of %s is from the real clock, and testhook.Clock is %s ahead",
					path, sc.Name(change.Change.Object), record.Result.Lead.Round(time.Second))
				text := fmt.Sprintf("so it looked that old to %s, which %s; take that time from testhook.Clock", r, sc.Write(deed))
				causes = append(causes, cause{gist, line{text: text}, rankMixedClocks, r.Seq, "clocks"})
			}
		}
	}
	return causes
}

// clockSlack is how far a time that has been taken from the real clock can be from the change that stores it.
const clockSlack = 5 * time.Second

// datedFields are the times that an operator reads by its own clock, though they are stored by the real one.
var datedFields = []string{"metadata.creationTimestamp", "metadata.deletionTimestamp"}

// realTimeIn returns the change behind an event, and the path of a field that this change has set to the real time, or "".
func (s *Story) realTimeIn(event *history.Record) (change *history.Record, path string) {
	if event == nil || event.Event == nil {
		return nil, ""
	}
	if change = s.ChangeAt(event.Cluster, event.Event.Revision); change == nil || change.Change.Object != event.Event.Object {
		return nil, ""
	}
	for _, f := range objdiff.Changes(s.replaced(change), s.Stored(change)) {
		if at, ok := timeIn(f); ok && change.Time.Sub(at).Abs() < clockSlack && !slices.Contains(datedFields, f.Path) {
			return change, f.Path
		}
	}
	return nil, ""
}

func timeIn(f objdiff.Field) (at time.Time, isTime bool) {
	text, _ := f.After.(string)
	at, err := time.Parse(time.RFC3339, text)
	return at, err == nil
}

func (s *Story) changedMoreThanTimes(write *history.Record) bool {
	return isWrite(write) && slices.ContainsFunc(s.ChangesOf(write), func(change *history.Record) bool {
		return isCreation(change) || isDeletion(change) || slices.ContainsFunc(s.Fields(change), func(f objdiff.Field) bool {
			_, isTime := timeIn(f)
			return !isTime || f.Path == "metadata.deletionTimestamp"
		})
	})
}
