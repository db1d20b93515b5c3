package story

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

const (
	fieldsShown = 3
	valueWidth  = 48
	quoteWidth  = 320
)

// Name returns an object's kind, where the history has shown it, and its key.
func (s *Story) Name(o history.Object) string {
	switch {
	case o.Name != "":
		return s.kind(o.Resource) + " " + keyOf(o)
	case o.Namespace != "":
		return o.Resource + " in " + o.Namespace
	}
	return o.Resource
}

// within leaves out of the names in a text the namespace that the reader has just been told.
func within(namespace, text string) string {
	if namespace == "" {
		return text
	}
	return strings.ReplaceAll(text, " "+namespace+"/", " ")
}

func (s *Story) kind(resource string) string { return cmp.Or(s.kinds[resource], resource) }

// who names an actor as the subject of a sentence.
func who(actor *history.Actor) string {
	switch {
	case actor == nil:
		return "the API server or an unknown client"
	case actor.Role == history.Test:
		return "the test"
	}
	return actor.Name
}

// doer names the controller that has sent a request, or else its actor.
func (s *Story) doer(request *history.Record) string {
	if in := s.runOf(request); in != nil {
		return in.String()
	}
	if request == nil {
		return who(nil)
	}
	return who(request.Actor)
}

func (r *run) String() string { return r.Reconcile.String() }

func at(source string) string {
	if source == "" {
		return ""
	}
	return " at " + path.Base(source)
}

// Cause describes a change by the write that has made it, with its actor or reconcile.
func (s *Story) Cause(change *history.Record) string {
	if write := s.WriterOf(change); write != nil {
		return s.doer(write) + " " + s.Write(write)
	}
	return who(nil) + " " + verbOf(change) + " " + s.Name(change.Change.Object) + inBrackets(summarize(s.Fields(change)))
}

func verbOf(change *history.Record) string {
	switch {
	case isCreation(change):
		return "created"
	case isDeletion(change):
		return "deleted"
	}
	return "changed"
}

// Write describes a write without its actor: what it went to, the fields that it has changed, and its line of code.
func (s *Story) Write(write *history.Record) string {
	w := write.Request
	fault := ""
	if w.Fault != "" {
		fault = ", under the fault " + w.Fault
	}
	if w.IsCall() {
		return fmt.Sprintf("called the stand-in to %s %s%s%s%s", w.Verb, w.Name, at(w.Source), inBrackets(w.Refusal()), fault)
	}
	if !w.Accepted() && !w.Stored {
		return fmt.Sprintf("tried to %s%s (%s%s)", s.attempt(write), at(w.Source), w.Refusal(), fault)
	}
	if !w.Accepted() {
		fault = ", but the answer was lost" + fault
	}
	effect := s.effect(write)
	verb := map[string]string{"create": "created", "update": "updated", "patch": "patched", "delete": "deleted", "deletecollection": "deleted the"}[w.Verb]
	if slices.ContainsFunc(s.ChangesOf(write), isCreation) {
		verb, effect = "created", "" // as an apply can
	}
	return cmp.Or(verb, w.Verb) + " " + s.target(write) + inBrackets(effect) + at(w.Source) + fault
}

// attempt says what a request has asked for, like "update the status of Pod a".
func (s *Story) attempt(request *history.Record) string {
	return strings.TrimSuffix(request.Request.Verb, "collection") + " " + s.target(request)
}

func (s *Story) target(request *history.Record) string {
	r := request.Request
	o := r.Object
	if o.Name == "" && r.GenerateName != "" {
		o.Name = r.GenerateName + "*"
	}
	text := cmp.Or(s.Name(o), r.Path)
	if r.Subresource != "" {
		text = "the " + r.Subresource + " of " + text
	}
	if s.namesClusters && !r.IsCall() {
		text += fmt.Sprintf(" in cluster %q", request.Cluster)
	}
	return text
}

// effect says what an accepted write has stored, where its verb does not.
func (s *Story) effect(write *history.Record) string {
	w, change := write.Request, lastOf(s.ChangesOf(write))
	switch {
	case change == nil && s.changedNothing(write):
		return "changed nothing"
	case change == nil, w.Verb == "deletecollection", w.Verb == "delete" && isDeletion(change):
		return ""
	case isDeletion(change):
		return "which removed it"
	case w.Verb == "delete":
		return "which marked it for deletion"
	}
	return summarize(s.Fields(change))
}

// changedNothing reports whether a write is known to have changed nothing, which needs the cluster's storage or a precondition.
func (s *Story) changedNothing(write *history.Record) bool {
	w := write.Request
	if len(s.ChangesOf(write)) > 0 || w.Verb == "create" || w.IsCall() {
		return false
	}
	return s.stores[write.Cluster] || w.Expected != 0 && w.Expected == w.Revision
}

func inBrackets(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}

// mainFirst moves times and messages to the end, and leaves them out if the other fields can all be shown.
func mainFirst(fields []objdiff.Field) []objdiff.Field {
	main := filter(fields, func(f objdiff.Field) bool { return !isDetail(f) })
	if len(main) > 0 && len(main) <= fieldsShown {
		return main
	}
	return append(main, filter(fields, isDetail)...)
}

// summarize gives the first few fields. Times and messages come last.
func summarize(fields []objdiff.Field) string {
	var texts []string
	for _, f := range mainFirst(fields) {
		texts = append(texts, fmt.Sprintf("%s: %s -> %s", f.Path, show(f.Before), show(f.After)))
	}
	return enumerate(texts, fieldsShown, ", ")
}

func show(value any) string { return OneLine(objdiff.Show(value), valueWidth) }

func isDetail(f objdiff.Field) bool {
	item, last, inItem := strings.Cut(f.Path[strings.LastIndex(f.Path, "[")+1:], "].")
	if inItem && strings.HasPrefix(item, last+"=") {
		return true // the path has the item's key already
	}
	if strings.HasPrefix(f.Path, "status.conditions[") {
		return inItem && last != "status"
	}
	return strings.HasSuffix(f.Path, "Time")
}

// OneLine makes any text one line of at most width characters, with no control characters.
func OneLine(text string, width int) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
	if utf8.RuneCountInString(text) > width {
		return fmt.Sprintf("%.*s...", width-3, text)
	}
	return text
}

func times(n int) string {
	if n == 1 {
		return "once"
	}
	return fmt.Sprintf("%d times", n)
}

// Trigger says what has asked for a reconcile, like "Pod a changed".
func (s *Story) Trigger(trigger *history.Record) string {
	switch {
	case trigger.Result != nil && trigger.Result.Error != "":
		return "its last attempt failed"
	case trigger.Result != nil && trigger.Result.RequeueAfter > 0:
		return "its timer fired"
	case trigger.Event == nil:
		return "it asked for a requeue"
	case trigger.Event.Type == history.Generic:
		return "a key came from no watch"
	case trigger.Event.Type == history.Updated:
		return s.Name(trigger.Event.Object) + " changed"
	}
	return s.Name(trigger.Event.Object) + " was " + string(trigger.Event.Type)
}

func (s *Story) triggers(r *run) []string {
	known := filter(mapped(r.Reconcile.Triggers, s.At), func(trigger *history.Record) bool { return trigger != nil })
	return distinct(mapped(known, s.Trigger))
}

// Outcome says how a reconcile has ended, without its error.
func Outcome(result *history.Result) string {
	switch {
	case facts.IsPanic(result.Error):
		return "panicked"
	case result.Terminal:
		return "failed for good"
	case result.Error != "":
		return "failed"
	case result.RequeueAfter > 0:
		return fmt.Sprintf("asked to run again in %s", roundedDelay(result))
	case result.Requeue:
		return "asked for a requeue"
	}
	return "succeeded"
}

func roundedDelay(result *history.Result) time.Duration {
	if result.RequeueAfter > 10*time.Second {
		return result.RequeueAfter.Round(time.Second)
	}
	return result.RequeueAfter.Round(time.Millisecond)
}

// Mark describes a mark.
func (s *Story) Mark(r *history.Record) string {
	m := r.Mark
	text := strings.TrimSuffix(string(m.Kind)+": "+m.Text, ": ")
	switch m.Kind {
	case history.Call:
		text = "the test began " + m.Text
	case history.Started, history.Stopped, history.Crashed:
		if r.Actor != nil {
			text = who(r.Actor) + " " + string(m.Kind)
		}
		if m.Text == "killed by the test" {
			text = who(r.Actor) + " was killed on purpose"
		}
	case history.DialRefused:
		text = fmt.Sprintf("%s was kept from dialing %s, for which Hosts names no stand-in", who(r.Actor), m.Text)
	}
	return s.Hide(text) + at(m.Source)
}

func enumerate(items []string, most int, separator string) string {
	if len(items) <= most {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:most], separator), separator, len(items)-most)
}
