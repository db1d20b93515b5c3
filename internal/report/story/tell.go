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
	// Links has the record that each line tells of, or 0.
	Links []history.Seq
	// Focus is the record that the story points to, or 0.
	Focus history.Seq
}

// Tell returns the likeliest cause, the test's last action and what followed
// it, the test's objects, and why nothing more happens.
func (s *Story) Tell(opts Options) Told {
	sc := s.scene(opts)
	limit := cmp.Or(opts.Lines, MaxLines)
	v := &voice{Hider: s.Hider, said: slices.Clone(opts.Said)}
	opening, focus, causes := sc.opening(sc.causes(), limit)
	further := wholes(causes, max(1, limit/7))
	notes := news(opts.Notes, slices.Concat(opening, further), limit/4)
	ending := append(further, sc.rests(max(1, limit/10))...)
	tree := sc.tree(limit / 4)
	if broken := sc.lastMark(history.Violated, 0); broken != nil {
		focus = broken.Mark.Request
	}

	// A test's own namespace has a long name, which would be in every line. Only the line of the action has it.
	namespace := ""
	if sc.action != nil && sc.action.Request != nil && len(sc.action.Request.Namespace) > len("default") {
		namespace = sc.action.Request.Namespace
	}
	v.namespace = namespace
	v.add("", opening...)
	after := sc.records
	if sc.action != nil {
		v.namespace, focus = "", cmp.Or(focus, sc.action.Seq)
		v.add("", line{text: sc.actionText(), link: sc.action.Seq})
		v.namespace = namespace
		after = filter(after, func(r *history.Record) bool { return r.Seq > sc.actionBegan() && r != sc.action })
	}
	room := limit - len(v.told.Lines) - len(notes) - withHeading(len(tree)) - withHeading(len(ending))
	v.add("  ", shorten(sc.steps(after), room)...)
	v.addSection("the test's objects:", tree)
	v.add("", notes...)
	v.addSection("why nothing more happens:", ending)
	return Told{atMost(limit, v.told.Lines), atMost(limit, v.told.Links), focus}
}

// opening returns the story's first lines, the record that they point to, and the causes that they leave untold.
func (sc *scene) opening(causes []cause, limit int) (lines []line, focus history.Seq, rest []cause) {
	if failures := news(sc.failures, wholes(causes, 1), max(1, limit/4)); len(failures) > 0 {
		return failures, 0, causes
	}
	if len(causes) > 0 && causes[0].rank < rankDroppedSpec {
		return causes[0].headline(), causes[0].seq, causes[1:]
	}
	lines = sc.lastChanges()
	return lines, lastOf(lines).link, causes
}

func wholes(causes []cause, limit int) []line { return mapped(atMost(limit, causes), cause.whole) }

// quotes reports whether a text contains an error. It compares only the error's beginning, since each reporter wraps and ends it
// differently.
func quotes(text, err string) bool {
	const telling = 60
	err = strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(err, "panic: "), "Internal error occurred: "), " [recovered]")
	return err != "" && strings.Contains(text, err[:min(len(err), telling)])
}

// news returns, in at most limit lines, the texts that do not repeat the error of a line that is told anyway.
func news(texts []string, told []line, limit int) (lines []line) {
	for _, text := range distinct(texts) {
		if !slices.ContainsFunc(told, func(l line) bool { return quotes(text, l.quote) }) {
			lines = append(lines, line{text: text})
		}
	}
	if len(lines) > limit && limit > 0 {
		lines[limit-1].text += fmt.Sprintf(" (and %d more)", len(lines)-limit)
	}
	return atMost(limit, lines)
}

func withHeading(lines int) int { return lines + min(lines, 1) }

// actionBegan returns where the test's last action began. That is before its record, since a reconcile can begin before the test has its
// answer.
func (sc *scene) actionBegan() history.Seq {
	if sc.action.Request != nil {
		return sc.action.Request.Began
	}
	return sc.action.Seq
}

func (sc *scene) actionText() string {
	if sc.action.Mark != nil {
		return "last, " + sc.Mark(sc.action)
	}
	where := ""
	if !sc.namesClusters {
		where = fmt.Sprintf(" in cluster %q", sc.action.Cluster)
	}
	return fmt.Sprintf("last%s, the test %s", where, sc.Write(sc.action))
}

// rests says how the last reconciles have ended, those for the test's own objects first.
func (sc *scene) rests(limit int) []line {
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
	return mapped(atMost(limit, firstOfEach(runs, (*run).worker)), sc.rest)
}

func (sc *scene) rest(r *run) line {
	var state string
	switch result := cmp.Or(r.result, r.Record).Result; {
	case result == nil:
		return line{text: r.String() + " has not returned", link: r.Seq}
	case result.Terminal:
		return line{text: r.String() + " returned a terminal error, so it is not retried", link: r.Seq}
	case result.Error != "":
		return line{text: r.String() + " is only retried, with a growing delay", link: r.Seq}
	case result.RequeueAfter > 0:
		state = fmt.Sprintf("waits for a timer that is due in %s, which FastForward fires", roundedDelay(result))
	case result.Requeue:
		state = "keeps asking for a requeue"
	default:
		state = "succeeded and asked for no requeue, so only an event runs it again"
	}
	logged := sc.lastLog(r)
	if logged != "" {
		state += "; it last logged"
	}
	return line{r.String() + " " + state, logged, r.Seq}
}

// lastLog returns the last line that a reconcile has logged.
func (s *Story) lastLog(r *run) (last string) {
	for _, record := range s.Until(r.result.Seq)[len(s.Until(r.Seq)):] {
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
