package report

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// How many lines a story has at most before and after the place that it points to, and how many missing writes it names.
const linesBefore, linesAfter, missingShown = 6, 12, 6

// These marks enclose the focus, so that its line is not folded into others and can be found.
const beforeFocus, afterFocus history.MarkKind = "before the focus", "after the focus"

// steps tells the run of a sighting around its focus.
func steps(seen *confirm.Sighting) []string {
	r, focus := seen.Run, focusOf(seen)
	if write := r.At(focus); write != nil && write.Request != nil && r.At(write.Request.Reconcile) != nil {
		focus = write.Request.Reconcile
	}
	var records []*history.Record
	for _, record := range worthTelling(r) {
		mark := func(kind history.MarkKind) *history.Record {
			return &history.Record{Seq: record.Seq, Time: record.Time, Mark: &history.Mark{Kind: kind}}
		}
		switch kind := cmp.Or(record.Mark, &history.Mark{}).Kind; {
		case record.Seq == focus:
			records = append(records, mark(beforeFocus), record, mark(afterFocus))
		case kind == history.FaultEnded:
			records = append(records, mark("the disturbance ended"))
		case kind != history.FaultBegan && kind != history.FaultHit && kind != history.Stopped:
			records = append(records, record)
		}
	}
	lines := slices.Compact(story.New(records, seen.Hider).Steps(0, math.MaxInt))
	lines = slices.DeleteFunc(lines, func(line string) bool { return line == string(beforeFocus) })
	centre := len(lines) - linesAfter
	if i := slices.Index(lines, string(afterFocus)); i >= 0 {
		lines, centre = slices.Delete(lines, i, i+1), max(i-1, 0)
		if i > 0 {
			lines[centre] += "   <- here"
		}
	}
	return around(lines, centre)
}

// worthTelling leaves out the idle reconciles of objects that the run has not changed, and the names of faults, which a finding gives once.
func worthTelling(r *played.Run) (records []*history.Record) {
	changed, eventful := sets.New[string](), sets.New[history.Seq]()
	for _, record := range r.Records {
		switch {
		case record.Change != nil:
			changed.Insert(record.Change.Name)
		case record.Result != nil && record.Result.Error != "":
			eventful.Insert(record.Result.Reconcile)
		case record.Request != nil && record.Request.IsWrite():
			eventful.Insert(record.Request.Reconcile)
		}
	}
	for _, record := range r.Records {
		if record.Request != nil && record.Request.Fault != "" {
			plain, request := *record, *record.Request
			request.Fault, plain.Request = "", &request
			record = &plain
		}
		if record.Reconcile == nil || eventful.Has(record.Seq) || changed.Has(path.Base(record.Reconcile.Key)) {
			records = append(records, record)
		}
	}
	return records
}

// around keeps the lines near one, the last two, and those that name a step.
func around(lines []string, centre int) (kept []string) {
	left := 0
	for i, line := range lines {
		step, isStep := strings.CutPrefix(line, string(history.Step)+": ")
		if !isStep && (i < centre-linesBefore || i > centre+linesAfter) && i < len(lines)-2 {
			left++
			continue
		}
		if left == 1 {
			kept = append(kept, "  "+lines[i-1])
		} else if left > 1 {
			kept = append(kept, fmt.Sprintf("  (%d more)", left))
		}
		if left = 0; isStep {
			kept = append(kept, "step "+step)
		} else {
			kept = append(kept, "  "+line)
		}
	}
	return kept
}

// missingWrites tells the operator's writes in the undisturbed run that have no equal in that of a race:
// those that have created or deleted an object more often, or have changed a field that the race's run has left alone.
func missingWrites(seen *confirm.Sighting) (lines []string) {
	if seen.Plan.Race == (plan.Race{}) {
		return nil
	}
	made := map[string]int{}
	eachWrite(seen.Exhibit, func(_ int, _ *history.Record, effects []string) {
		for _, effect := range effects {
			made[effect]++
		}
	})
	beside := seen.First(seen.Plan.Under(plan.Race{}))
	tale := story.New(beside.Run.Records, seen.Hider)
	eachWrite(beside, func(step int, write *history.Record, effects []string) {
		if step <= seen.Run.Last() && slices.ContainsFunc(effects, func(effect string) bool { return made[effect] == 0 }) {
			lines = append(lines, fmt.Sprintf("in %s, it %s", beside.Run.StepName(step), story.OneLine(tale.Hide(tale.Write(write)), 400)))
		}
		if len(effects) == 1 && !strings.Contains(effects[0], "\n") && made[effects[0]] > 0 {
			made[effects[0]]--
		}
	})
	return atMost(missingShown, lines)
}

// eachWrite gives the effects of each write: that it has created or deleted its object, or on a second line each field that it has changed.
func eachWrite(x evidence.Exhibit, visit func(step int, write *history.Record, effects []string)) {
	names := x.Names()
	for step := range x.Run.Steps {
		for _, change := range x.Run.Changes(step) {
			object := names.Plain(change.Change.String())
			effects := []string{fmt.Sprint(object, len(change.Change.Before) == 0)}
			if len(change.Change.Before) > 0 && len(change.Change.After) > 0 {
				effects = nil
				for _, f := range played.Fields(change.Change) {
					effects = append(effects, object+"\n"+names.Plain(f.Path))
				}
			}
			visit(step, x.Run.WriterOf(change), effects)
		}
	}
}
