package story

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
)

const writesShown = 4

// line is a sentence that may end with an error or a message, which a story gives only once.
type line struct {
	text, quote string
	// link is the record that it tells of, or 0.
	link history.Seq
}

// step is a line about something that has happened, and may have happened repeatedly.
type step struct {
	line
	// like is equal for the steps that fold into one.
	like string
	// quiet is set if nothing was changed and nothing went wrong.
	quiet bool
}

// Steps returns what has happened after a place, in at most limit lines: the
// test's writes, the marks, and each reconcile with its trigger, its writes and its
// result. Repeats fold into one line. If there are too many, the first and the last are kept.
func (s *Story) Steps(after history.Seq, limit int) []string {
	v := &voice{Hider: s.Hider}
	v.add("", shorten(s.steps(s.After(after)), limit)...)
	return v.told.Lines
}

func (s *Story) steps(records []*history.Record) (lines []line) {
	// What follows a write of the test or a mark is not folded into what came before it.
	var section []step
	var system []*history.Record
	endSection := func() {
		lines = append(lines, fold(append(section, s.systemStep(system)...))...)
		section, system = nil, nil
	}
	for _, r := range causesFirst(records) {
		switch {
		case r.Reconcile != nil:
			section = append(section, s.runStep(s.runs[r.Seq]))
		case r.Mark != nil && (isWait(r) || isMark(r, history.TimerFired) || isMark(r, history.FaultHit) || has(r, history.System)):
		case isMark(r, history.Violated):
			endSection()
			lines = append(lines, line{text: "an invariant broke", quote: r.Mark.Text, link: r.Seq})
		case isMark(r, history.DialRefused):
			section = append(section, step{line: line{text: s.Mark(r), link: r.Seq}, like: r.Mark.Text})
		case r.Mark != nil:
			endSection()
			lines = append(lines, line{text: s.Mark(r), link: r.Seq})
		case !isWrite(r) || s.runOf(r) != nil || has(r, history.Proxy):
		case has(r, history.System):
			system = append(system, r)
		case has(r, history.Test):
			endSection()
			lines = append(lines, s.writeStep(r).line)
		default:
			section = append(section, s.writeStep(r))
		}
	}
	endSection()
	return lines
}

// causesFirst moves each write of the test to where it began. It is recorded with its answer, which may come after what it has caused.
func causesFirst(records []*history.Record) []*history.Record {
	place := func(r *history.Record) history.Seq {
		if isWrite(r) && has(r, history.Test) && r.Request.Began > 0 {
			return r.Request.Began
		}
		return r.Seq
	}
	return slices.SortedStableFunc(slices.Values(records), func(a, b *history.Record) int { return cmp.Compare(place(a), place(b)) })
}

// isWait reports whether a mark is of a call that needs no line in the story, since it changes nothing or the test's writes show its
// changes.
func isWait(r *history.Record) bool {
	return isMark(r, history.Settled) || isMark(r, history.Call) && slices.Contains([]string{"settling", "waiting for a condition", "creating fixtures", "binding RBAC", "taking a checkpoint"}, r.Mark.Text)
}

func (s *Story) writeStep(write *history.Record) step {
	text := who(write.Actor) + " " + s.Write(write)
	return step{line: line{text: text, link: write.Seq}, like: text, quiet: write.Request.Accepted() && s.changedNothing(write)}
}

// systemStep sums up what Kubernetes' own programs have done.
func (s *Story) systemStep(writes []*history.Record) []step {
	writes = filter(writes, func(w *history.Record) bool { return len(s.ChangesOf(w)) > 0 && !IsDerived(w.Request.Object) })
	if len(writes) == 0 {
		return nil
	}
	var parts []string
	for _, own := range groupBy(writes, func(w *history.Record) string { return w.Actor.Name }) {
		var deeds []string
		for _, w := range own {
			change := lastOf(s.ChangesOf(w))
			deeds = append(deeds, verbOf(change)+" "+strings.Split(change.Change.Resource, ".")[0])
		}
		parts = append(parts, own[0].Actor.Name+" "+enumerate(distinct(deeds), 2*writesShown, ", "))
	}
	text := "meanwhile " + strings.Join(parts, "; ")
	return []step{{line: line{text: text, link: lastOf(writes).Seq}, like: text}}
}

func (s *Story) runStep(r *run) step {
	namespace, _, _ := strings.Cut(r.Reconcile.Key, "/")
	writes := filter(r.requests, func(w *history.Record) bool { return isWrite(w) || w.Request.IsCall() && !w.Request.Accepted() })
	telling := filter(writes, func(w *history.Record) bool { return !w.Request.Accepted() || !s.changedNothing(w) })
	deeds := "changed nothing"
	switch {
	case len(telling) > 0:
		deeds = enumerate(s.deeds(telling), writesShown, "; ")
	case len(writes) > 0:
		deeds = enumerate(s.deeds(writes), 2, "; ")
	}
	if read, _ := s.staleRead(r); read != nil && len(telling) > 0 {
		deeds = "read an outdated version of " + s.Name(read.Request.Object) + "; " + deeds
	}
	deeds = OneLine(within(namespace, deeds), lineWidth-200) // the result must fit
	outcome, err := "is still running", ""
	if r.result != nil {
		outcome, err = Outcome(r.result.Result), r.result.Result.Error
	}
	because := ""
	if triggers := s.triggers(r); len(triggers) > 0 {
		because = within(namespace, ", as "+enumerate(triggers, 2, ", "))
	}
	st := step{line: line{text: fmt.Sprintf("%s%s: %s; %s", r, because, deeds, outcome), quote: err, link: r.Seq}}
	st.quiet = len(telling) == 0 && err == "" && r.result != nil
	st.like = fmt.Sprint(r.task(), deeds, outcome, err)
	if st.quiet {
		st.like = fmt.Sprint(r.worker(), strings.Fields(outcome)[0])
	}
	return st
}

// deeds describes writes, and names only the first of several objects that one line of code has created or deleted.
func (s *Story) deeds(writes []*history.Record) (texts []string) {
	for _, alike := range groupBy(writes, func(r *history.Record) string {
		w := r.Request
		if w.Verb == "create" || w.Verb == "delete" {
			return fmt.Sprint(r.Cluster, w.Verb, w.Resource, w.Source, w.Code)
		}
		return fmt.Sprint(r.Seq)
	}) {
		text := s.Write(alike[0])
		if len(alike) > 1 {
			text += fmt.Sprintf(" and %d more", len(alike)-1)
		}
		texts = append(texts, text)
	}
	return texts
}

// fold gives equal steps one line, which counts them. That is the first step's line, or for quiet steps the last one's,
// which is where the controller has come to rest.
func fold(steps []step) (lines []line) {
	for _, alike := range groupBy(steps, func(st step) string { return st.like }) {
		st := alike[0]
		if n := len(alike); n > 1 && st.quiet {
			st = lastOf(alike)
			st.text = fmt.Sprintf("%s (the last of %d that changed nothing)", st.text, n)
		} else if n > 1 {
			st.text = fmt.Sprintf("%d times: %s", n, st.text)
		}
		lines = append(lines, st.line)
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.link, b.link) })
	return lines
}

// shorten returns at most limit lines.
func shorten(lines []line, limit int) []line {
	if len(lines) <= limit {
		return lines
	}
	if limit < 1 {
		return nil
	}
	first := (limit - 1) / 3
	gap := line{text: fmt.Sprintf("... %d more steps are in the timeline", len(lines)-limit+1)}
	return slices.Concat(lines[:first], []line{gap}, lines[len(lines)-(limit-1-first):])
}

// lineWidth bounds every line of a story.
const lineWidth = 700

// voice turns lines into text, and replaces an error that it has given before by a reference to it.
type voice struct {
	secrets.Hider
	said []string
	// namespace is left out of the names, once it has been given.
	namespace string
	told      Told
}

func (v *voice) say(l line) string {
	text := within(v.namespace, v.Hide(l.text))
	if l.quote == "" {
		return OneLine(text, lineWidth)
	}
	// A short text could be part of another by chance.
	const distinctive = 16
	quote := l.quote
	for _, earlier := range v.said {
		switch {
		case earlier == l.quote, strings.HasSuffix(earlier, ": "+l.quote), len(l.quote) >= distinctive && strings.Contains(earlier, l.quote):
			return OneLine(text, lineWidth) + ", with the error above"
		case len(earlier) >= distinctive:
			quote = strings.ReplaceAll(quote, earlier, "(the error above)")
		}
	}
	v.said = append(v.said, l.quote)
	return OneLine(text, lineWidth) + ": " + OneLine(v.Hide(quote), quoteWidth)
}

func (v *voice) add(indent string, lines ...line) {
	for _, l := range lines {
		v.told.Lines, v.told.Links = append(v.told.Lines, indent+v.say(l)), append(v.told.Links, l.link)
	}
}

// addSection adds nothing if there are no lines.
func (v *voice) addSection(heading string, lines []line) {
	if len(lines) > 0 {
		v.add("", line{text: heading})
		v.add("  ", lines...)
	}
}
