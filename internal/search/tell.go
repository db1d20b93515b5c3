package search

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/diagnose"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/report/timeline"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// How many lines a story has at most before and after the place that it points to, and how many missing writes it names.
const linesBefore, linesAfter, missingShown = 6, 12, 6

// tell words differences that one case has shown. It needs the lock.
func (s *search) tell(seen []*sighting, alsoBy []string, accepted bool) Finding {
	lead := slices.MinFunc(seen, byGrade)
	outcome := lead.outcome
	f := Finding{Plan: lead.entry.Name, Grade: string(lead.Grade), Story: outcome.Story, AlsoBy: alsoBy, Pin: outcome.Pin}
	if lead.entry.isBaseline() {
		f.Plan = ""
	}
	for _, d := range seen {
		text := hidden(d)
		if d.hits < d.replays {
			text += fmt.Sprintf(" (in %d of %d tries)", d.hits+1, d.replays+1)
		}
		f.Differences, f.Accept = append(f.Differences, text), append(f.Accept, lead.entry.Name+acceptSeparator+d.Key)
		if d.Mask != (compare.Mask{}) {
			f.Ignore = append(f.Ignore, maskLiteral(d.Mask))
		}
	}
	if outcome.Run == nil {
		return f
	}
	f.Writes, f.Log = steps(outcome.Run, outcome.Focus), outcome.Run.log
	if outcome.Beside != nil {
		f.Missing = s.learnt.missingWrites(outcome.Run, outcome.Beside)
	}
	if !accepted && !lead.Grade.isNote() {
		if lead.timeline == "" {
			lead.timeline = saveTimeline(lead.entry.Name, f, outcome)
		}
		f.Timeline = lead.timeline
	}
	return f
}

// hidden returns a difference's text without the values of Secrets.
func hidden(seen *sighting) string {
	if seen.outcome.Run == nil {
		return seen.Text
	}
	return seen.outcome.Run.Story().Hide(seen.Text)
}

func maskLiteral(m compare.Mask) string {
	var fields []string
	for _, field := range [][2]string{{"Resource", m.Resource}, {"Name", m.Name}, {"Field", m.Field}} {
		if field[1] != "" {
			fields = append(fields, fmt.Sprintf("%s: %q", field[0], field[1]))
		}
	}
	return "{" + strings.Join(fields, ", ") + "}"
}

// saveTimeline returns the page's path, or why there is none.
func saveTimeline(name string, f Finding, outcome *Outcome) string {
	dir, err := diagnose.NewArtifactDir(name)
	page := ""
	if err == nil {
		page, err = timeline.Save(dir, outcome.Run.Story(), timeline.Page{Title: f.Story, Text: f.Differences, Focus: outcome.Focus})
	}
	if err != nil {
		return fmt.Sprintf("(not saved: %v)", err)
	}
	return page
}

// These marks enclose the focus, so that its line is not folded into others and can be found.
const beforeFocus, afterFocus history.MarkKind = "before the focus", "after the focus"

// steps tells a run around its focus, or without one its end.
func steps(r *Recording, focus history.Seq) []string {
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
	lines := slices.Compact(story.New(records).Steps(0, math.MaxInt))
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
func worthTelling(r *Recording) (records []*history.Record) {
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
		if left > 0 {
			kept, left = append(kept, fmt.Sprintf("  (%d more)", left)), 0
		}
		if isStep {
			kept = append(kept, "step "+step)
		} else {
			kept = append(kept, "  "+line)
		}
	}
	return kept
}

// missingWrites tells the operator's writes in the run beside that have no equal in r: those that have
// created or deleted an object more often, or have changed a field that r has left alone.
func (k *learnt) missingWrites(r, beside *Recording) (lines []string) {
	made := map[string]int{}
	k.eachWrite(r, r.Story(), func(_ int, _ *history.Record, effects []string) {
		for _, effect := range effects {
			made[effect]++
		}
	})
	told := beside.Story()
	k.eachWrite(beside, told, func(step int, write *history.Record, effects []string) {
		if step <= r.Last() && slices.ContainsFunc(effects, func(effect string) bool { return made[effect] == 0 }) {
			lines = append(lines, fmt.Sprintf("in %s, it %s", beside.StepName(step), story.OneLine(told.Hide(told.Write(write)), 400)))
		}
		if len(effects) == 1 && !strings.Contains(effects[0], "\n") && made[effects[0]] > 0 {
			made[effects[0]]--
		}
	})
	if len(lines) > missingShown {
		lines = append(lines[:missingShown], fmt.Sprintf("(%d more)", len(lines)-missingShown))
	}
	return lines
}

// eachWrite gives the effects of each write: that it has created or deleted its object, or on a second line each field that it has changed.
func (k *learnt) eachWrite(r *Recording, told *story.Story, visit func(step int, write *history.Record, effects []string)) {
	names := k.Names(r.end())
	for step := range r.Steps {
		for _, write := range r.Changing(step) {
			change := r.ChangesOf(write)[0]
			object := names.Plain(change.Change.String())
			effects := []string{fmt.Sprint(object, len(change.Change.Before) == 0)}
			if len(change.Change.Before) > 0 && len(change.Change.After) > 0 {
				effects = nil
				for _, f := range told.Fields(change) {
					effects = append(effects, object+"\n"+names.Plain(f.Path))
				}
			}
			visit(step, write, effects)
		}
	}
}
