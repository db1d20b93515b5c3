package story

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// MaxLines is how long a story is at most, with the lines that its caller puts around it.
const MaxLines = 25

// Options say whose story is told.
type Options struct {
	// Since is the last record before the test. Older ones only serve as background.
	Since history.Seq
	// ByOthers reports whether a request or mark of the role Test comes from another test. It may be nil.
	ByOthers func(*history.Record) bool
	// Lines is the limit, and MaxLines by default.
	Lines int
	// Said has the errors that the reader has seen already.
	Said []string
	// Failures come before the story's own causes, and Notes before its end. Those that it tells itself are left out.
	Failures, Notes []string
}

// Told is a story in words.
type Told struct {
	Lines []string
	// Focus is the record that the story points to, or 0.
	Focus history.Seq
}

// Tell returns the likeliest cause, the test's last action and what followed
// it, the test's objects, and why nothing more happens.
func (s *Story) Tell(opts Options) (told Told) {
	sc := s.scene(opts)
	limit := cmp.Or(opts.Lines, MaxLines)
	v := &voice{Hider: s.Hider, said: slices.Clone(opts.Said)}
	// A test's own namespace has a long name, which would be in every line.
	if sc.action != nil && sc.action.Request != nil && len(sc.action.Request.Namespace) > len("default") {
		v.namespace = sc.action.Request.Namespace
	}
	causes := sc.causes()

	if sc.action != nil {
		told.Focus = sc.action.Seq
	}
	notes := news(opts.Notes, causes[:min(len(causes), 1+max(1, limit/7))], limit/4)
	told.Lines = v.sayAll("", news(opts.Failures, causes[:min(len(causes), 1)], max(1, limit/4)))
	switch last := sc.lastWord(); {
	case len(told.Lines) > 0:
	case len(causes) > 0 && causes[0].rank < rankDroppedSpec:
		told.Lines, told.Focus = []string{"likeliest cause: " + v.say(causes[0].line)}, causes[0].seq
		causes = causes[1:]
	case last != nil:
		text := fmt.Sprintf("the history shows no lasting fault, so look at what the operator wrote last: %s %s", sc.doer(last), sc.Write(last))
		told.Lines, told.Focus = []string{v.say(line{text: text})}, last.Seq
	}
	if broken := findLast(sc.records, func(r *history.Record) bool { return isMark(r, history.Violated) }); broken != nil {
		told.Focus = broken.Mark.Request
	}
	var ending []line
	for _, c := range causes[:min(len(causes), max(1, limit/7))] {
		ending = append(ending, c.line)
	}
	ending = append(ending, sc.rests(max(1, limit/10))...)
	tree := sc.tree(limit / 4)

	after := sc.records
	if sc.action != nil {
		told.Lines = append(told.Lines, (&voice{Hider: s.Hider}).say(sc.actionLine()))
		after = filter(after, func(r *history.Record) bool { return r.Seq > sc.actionBegan() && r != sc.action })
	}
	room := limit - len(told.Lines) - len(notes) - withHeading(len(tree)) - withHeading(len(ending))
	told.Lines = append(told.Lines, v.sayAll("  ", shorten(sc.steps(after), room))...)
	if len(tree) > 0 {
		told.Lines = append(append(told.Lines, "the test's objects:"), v.sayAll("  ", tree)...)
	}
	told.Lines = append(told.Lines, v.sayAll("", notes)...)
	if len(ending) > 0 {
		told.Lines = append(append(told.Lines, "why nothing more happens:"), v.sayAll("  ", ending)...)
	}
	told.Lines = told.Lines[:min(len(told.Lines), limit)]
	return told
}

// news returns the texts that do not have the error of one of the causes, in at most limit lines.
func news(texts []string, causes []cause, limit int) (lines []line) {
	// The end of a message differs by who reports it.
	const telling = 60
	for _, text := range distinct(texts) {
		if !slices.ContainsFunc(causes, func(c cause) bool {
			quote := strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(c.quote, "panic: "), "Internal error occurred: "), " [recovered]")
			return quote != "" && strings.Contains(text, quote[:min(len(quote), telling)])
		}) {
			lines = append(lines, line{text: text})
		}
	}
	if len(lines) > limit && limit > 0 {
		lines[limit-1].text += fmt.Sprintf(" (and %d more)", len(lines)-limit)
	}
	return lines[:min(len(lines), limit)]
}

func withHeading(lines int) int { return lines + min(lines, 1) }

// lastWord returns an operator's last change to one of the test's objects after the test's last
// action, or nil. A broken invariant names its own write.
func (sc *scene) lastWord() *history.Record {
	if sc.action == nil || slices.ContainsFunc(sc.records, func(r *history.Record) bool { return isMark(r, history.Violated) }) {
		return nil
	}
	own := sc.writtenByTest()
	return findLast(sc.records, func(r *history.Record) bool {
		return r.Seq > sc.action.Seq && has(r, history.Operator) && sc.changedSomething(r) && slices.Contains(own, placeOf(r))
	})
}

// actionBegan is before the action's own record, since a reconcile can begin before the test has its answer.
func (sc *scene) actionBegan() history.Seq {
	if sc.action.Request != nil {
		return sc.action.Request.Began
	}
	return sc.action.Seq
}

func (sc *scene) actionLine() line {
	if sc.action.Mark != nil {
		return line{text: "last, " + sc.Mark(sc.action)}
	}
	where := ""
	if !sc.namesClusters {
		where = fmt.Sprintf(" in cluster %q", sc.action.Cluster)
	}
	return line{text: fmt.Sprintf("last%s, the test %s", where, sc.Write(sc.action))}
}

// rests says how the last reconciles have ended, those for the test's own objects first.
func (sc *scene) rests(limit int) (lines []line) {
	own := sc.writtenByTest()
	runs := filter(sc.lastRuns, func(r *run) bool { return r.Seq > sc.since && sc.isLive(r.Record) })
	weight := func(r *run) (weight int) {
		if subject, _ := sc.subjectOf(r); slices.Contains(own, subject) {
			weight += 2
		}
		if r.result == nil || Outcome(r.result.Result) != "succeeded" {
			weight++
		}
		return weight
	}
	slices.Reverse(runs)
	slices.SortStableFunc(runs, func(a, b *run) int { return weight(b) - weight(a) })
	for _, alike := range groupBy(runs, (*run).worker) {
		lines = append(lines, sc.rest(alike[0]))
	}
	return lines[:min(len(lines), limit)]
}

func (sc *scene) rest(r *run) line {
	if r.result == nil {
		return line{text: r.String() + " has not returned"}
	}
	switch result := r.result.Result; {
	case result.Terminal:
		return line{text: r.String() + " returned a terminal error, so it is not retried"}
	case result.Error != "":
		return line{text: r.String() + " is only retried, with a growing delay"}
	case result.RequeueAfter > 0:
		due := result.RequeueAfter.Round(timerPrecision(result))
		return line{fmt.Sprintf("%s waits for a timer that is due in %s, which FastForward fires%s", r, due, sc.logIntro(r)), sc.lastLog(r)}
	case result.Requeue:
		return line{r.String() + " keeps asking for a requeue" + sc.logIntro(r), sc.lastLog(r)}
	}
	return line{r.String() + " succeeded and asked for no requeue, so only an event runs it again" + sc.logIntro(r), sc.lastLog(r)}
}

func (sc *scene) logIntro(r *run) string {
	if sc.lastLog(r) == "" {
		return ""
	}
	return "; it last logged"
}

// lastLog returns the last line that a reconcile has logged.
func (s *Story) lastLog(r *run) (last string) {
	for _, record := range s.After(r.Seq) {
		if record.Seq > r.result.Seq {
			break
		}
		if record.Line == nil {
			continue
		}
		if text, id := SplitLog(record.Line); id != "" && id == r.Reconcile.ID {
			last = text
		}
	}
	return last
}

// SplitLog returns a log line without the values that controller-runtime adds to each in a reconcile, and the ID among them.
func SplitLog(l *history.Line) (text, reconcileID string) {
	before, after, found := strings.Cut(l.Text, ` "reconcileID"="`)
	if !found {
		return l.Text, ""
	}
	before, _, _ = strings.Cut(before, ` "controller"=`)
	reconcileID, after, _ = strings.Cut(after, `"`)
	return strings.TrimSpace(objectValue.ReplaceAllString(before+after, "")), reconcileID
}

var objectValue = regexp.MustCompile(` +"\w+"=\{"name"="[^"]*"( "namespace"="[^"]*")?\}`)
