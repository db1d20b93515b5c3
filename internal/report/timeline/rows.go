package timeline

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/story"
)

// lane is a column of the page.
type lane struct {
	Name string       `json:"name"`
	Role history.Role `json:"role"`
}

// row is a record as page.js shows it. A change is part of its write's row.
type row struct {
	Seq    history.Seq `json:"seq"`
	Millis int64       `json:"ms"`
	Lane   int         `json:"lane"`
	Kind   string      `json:"kind"`
	Text   string      `json:"text"`
	Object string      `json:"object,omitempty"`
	// Source is the line of code, which stays in sight when the text is cut.
	Source string `json:"source,omitempty"`
	// Minor rows are shown on request, and Bad ones stand out.
	Minor bool `json:"minor,omitempty"`
	Bad   bool `json:"bad,omitempty"`
	// In is the reconcile that the row is part of.
	In history.Seq `json:"in,omitempty"`
	// Causes are a reconcile's triggers, or the write behind an event.
	Causes  []history.Seq `json:"causes,omitempty"`
	Changes []history.Seq `json:"changes,omitempty"`
	Notes   [][2]string   `json:"notes,omitempty"`
	Fields  [][3]any      `json:"fields,omitempty"`
	Created story.Object  `json:"created,omitempty"`

	at moment
}

// setSource moves the line of code out of the text.
func (r *row) setSource(source string) {
	if source != "" {
		r.Source = path.Base(source)
		r.Text = strings.Replace(r.Text, " at "+r.Source, "", 1)
		r.note("source", source)
	}
}

func (r *row) note(name, text string) {
	if text != "" {
		r.Notes = append(r.Notes, [2]string{name, text})
	}
}

type layout struct {
	*story.Story
	lanes []lane
	// rows has each record's row, and byID each reconcile's by controller-runtime's ID.
	rows map[history.Seq]*row
	byID map[string]*row
	// changes has those of all clusters, since an event does not say which cluster it is from.
	changes map[objectVersion]*history.Record
}

type objectVersion struct {
	history.Object
	revision history.Revision
}

func layOut(s *story.Story, since history.Seq) ([]lane, []*row) {
	l := &layout{
		Story: s, lanes: []lane{{"test", history.Test}},
		rows: map[history.Seq]*row{}, byID: map[string]*row{}, changes: map[objectVersion]*history.Record{},
	}
	records, rows := s.After(since), []*row{}
	for _, r := range records {
		if r.Change != nil {
			l.changes[objectVersion{r.Change.Object, r.Change.Revision}] = r
		}
	}
	for _, r := range records {
		if r.Change != nil && s.WriterOf(r) != nil {
			continue
		}
		out := &row{Seq: r.Seq, at: moment{after: r.Seq - 1, rank: math.MaxInt64, time: r.Time}}
		l.fill(out, r)
		out.Text = s.Hide(out.Text)
		for i := range out.Notes {
			out.Notes[i][1] = s.Hide(out.Notes[i][1])
		}
		rows, l.rows[r.Seq] = append(rows, out), out
	}
	l.putCausesFirst(rows)
	return l.lanes, rows
}

func (l *layout) laneOf(actor *history.Actor, controller string) int {
	wanted := lane{"API server", history.System}
	switch {
	case actor == nil:
	case actor.Role == history.Test:
		return 0
	case controller != "":
		wanted = lane{strings.TrimPrefix(controller, "controller ") + " of " + actor.Name, actor.Role}
	default:
		wanted = lane{actor.Name, actor.Role}
	}
	if i := slices.Index(l.lanes, wanted); i >= 0 {
		return i
	}
	l.lanes = append(l.lanes, wanted)
	return len(l.lanes) - 1
}

// join puts a row into its reconcile, if it has one, and else into its actor's lane.
func (l *layout) join(out, reconcile *row, actor *history.Actor) {
	if reconcile == nil {
		out.Lane = l.laneOf(actor, "")
		return
	}
	out.Lane, out.In = reconcile.Lane, reconcile.Seq
}

func (l *layout) fill(out *row, r *history.Record) {
	switch {
	case r.Request != nil:
		l.join(out, l.rows[r.Request.Reconcile], r.Actor)
		l.fillRequest(out, r)
	case r.Change != nil:
		out.Kind, out.Lane, out.Text, out.Object, out.Minor = "write", l.laneOf(nil, ""), l.Cause(r), l.Name(r.Change.Object), true
		l.addChange(out, r)
	case r.Event != nil:
		e := r.Event
		out.Kind, out.Lane, out.Object, out.Minor = "event", l.laneOf(r.Actor, e.Controller), l.Name(e.Object), true
		out.Text = l.Trigger(r) + outcomes[e.Outcome]
		if change := l.changes[objectVersion{e.Object, e.Revision}]; change != nil && e.Type != history.Resynced {
			out.Causes = []history.Seq{cmp.Or(l.WriterOf(change), change).Seq}
		}
	case r.Reconcile != nil:
		out.Kind, out.Lane, out.Text, out.Causes = "reconcile", l.laneOf(r.Actor, r.Reconcile.Controller), "reconcile "+r.Reconcile.Key, r.Reconcile.Triggers
		if id := r.Reconcile.ID; id != "" {
			l.byID[id] = out
		}
	case r.Result != nil:
		reconcile := l.rows[r.Result.Reconcile]
		l.join(out, reconcile, r.Actor)
		out.Kind, out.Minor, out.Bad = "result", r.Result.Error == "", r.Result.Error != ""
		out.Text = strings.TrimSuffix(story.Outcome(r.Result)+": "+r.Result.Error, ": ")
		if reconcile != nil {
			reconcile.Text, reconcile.Bad = reconcile.Text+": "+story.Outcome(r.Result), out.Bad
		}
	case r.Line != nil:
		text, id := story.SplitLog(r.Line)
		l.join(out, l.byID[id], r.Actor)
		out.Kind, out.Text, out.Minor, out.Bad = "log", text, true, errorLevel.MatchString(text)
	case r.Mark != nil:
		out.Kind, out.Text, out.Bad = "mark", l.Mark(r), r.Mark.Kind == history.Violated
		if r.Actor != nil {
			out.Lane = l.laneOf(r.Actor, "")
		}
		out.setSource(r.Mark.Source)
	}
}

// errorLevel matches the level "error" as our own logger, klog, zap and slog write it.
var errorLevel = regexp.MustCompile(`^(\S+: )?error: |^E\d{4} |\tERROR\t|"level":"(error|ERROR)"|level=(error|ERROR)`)

var outcomes = map[history.EventOutcome]string{
	history.Enqueued: ", which asked for a reconcile",
	history.Filtered: ", and a predicate dropped the event",
	history.Unmapped: ", and the handler found no key for the event",
}

func (l *layout) fillRequest(out *row, r *history.Record) {
	w := r.Request
	out.Object = l.Name(w.Object)
	out.note("refusal", w.Message)
	out.note("fault", w.Fault)
	if !w.IsWrite() {
		out.Kind, out.Text = "read", w.Verb+" "+cmp.Or(out.Object, w.Path)
		out.Bad = !w.Accepted() && (w.Code != http.StatusNotFound || w.IsCall())
		out.Minor = !out.Bad
		if w.Cached {
			out.Text += " from the cache"
		}
		switch {
		case !w.Accepted():
			out.Text += ": " + w.Refusal()
		case w.Revision != 0:
			out.Text += fmt.Sprintf(": version %d", w.Revision)
		}
		return
	}
	// These refusals say that the object already is as the write would have it.
	isDone := w.Verb == "delete" && w.Code == http.StatusNotFound || w.Reason == "AlreadyExists"
	out.Kind, out.Text, out.Bad = "write", l.Write(r), !w.Accepted() && !isDone
	out.Minor = facts.IsRoutine(w.Object) || r.Actor.Role == history.System && story.IsDerived(w.Object)
	out.note("cluster", r.Cluster)
	out.setSource(w.Source)
	out.note("warnings", strings.Join(w.Warnings, "\n"))
	for _, change := range l.ChangesOf(r) {
		l.addChange(out, change)
	}
}

func (l *layout) addChange(out *row, change *history.Record) {
	out.Changes = append(out.Changes, change.Seq)
	out.note("version", change.Change.Revision.String())
	if len(change.Change.Before) == 0 {
		out.Created = l.Stored(change)
	}
	for _, f := range l.Fields(change) {
		out.Fields = append(out.Fields, [3]any{f.Path, f.Before, f.After})
	}
}
