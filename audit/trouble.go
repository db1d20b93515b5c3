package audit

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/search"
)

// trouble is what keeps the operator from finishing a step: a write that the server refuses, or a reconcile that keeps failing.
type trouble struct {
	search.Difference
	// refused is set for a write.
	refused bool
	// lacks names what the cluster would have to have, if the error shows that.
	lacks   string
	message string
}

// troubleIn returns the trouble at the end of a step, or nil.
func (s *subject) troubleIn(lab *search.Lab, r *search.Recording, step int) *trouble {
	t := &trouble{}
	write, result := refusedWrite(r, step), s.failure(lastResults(r, step))
	switch {
	case write != nil:
		t.refused, t.message = true, write.Request.Message
		t.Key = fmt.Sprintf("the server refuses its %s: %s", write.Request.Spelled(), refusedField(lab.Plain(r, t.message)))
		t.Text = "the server refuses what the operator writes: " + story.OneLine(r.Story().Hide(t.message), 300)
		if source := write.Request.Source; source != "" {
			t.Text += ", at " + source
		}
	case result != nil && !s.waiting:
		t.message = result.Error
		t.Key = "a reconcile keeps failing: " + story.OneLine(particulars.ReplaceAllString(lab.Plain(r, t.message), "_"), 100)
		t.Text = "a reconcile keeps failing: " + story.OneLine(r.Story().Hide(t.message), 300)
	default:
		return nil
	}
	t.Grade = search.Stuck
	for _, lack := range lacks {
		if lack.sign.MatchString(t.message) {
			t.lacks = fmt.Sprintf("%s (%s)", lack.what, lack.sign.FindString(lab.Plain(r, t.message)))
		}
	}
	return t
}

// lacks are the errors that say that the cluster lacks something.
var lacks = []struct {
	sign *regexp.Regexp
	what string
}{
	{regexp.MustCompile(`no matches for kind "\w+"|no kind is registered for the type \S+|unable to retrieve the complete list of server APIs`), "a kind that the cluster or its scheme lacks"},
	{regexp.MustCompile(`dial (tcp|udp)|connection refused|no such host|i/o timeout`), "a service outside the cluster, for which it can be given a stand-in"},
}

// particulars are the parts of an error that differ between cases with one cause.
var particulars = regexp.MustCompile(`"[^"]*"|'[^']*'|\d+`)

var (
	invalidField = regexp.MustCompile(`is invalid: \[?([^\s:]+)`)
	subscript    = regexp.MustCompile(`\[[^\]]*\]`)
)

// refusedField returns the field that a refusal names, or else its words.
func refusedField(message string) string {
	if match := invalidField.FindStringSubmatch(message); match != nil {
		return subscript.ReplaceAllString(match[1], "[*]")
	}
	return story.OneLine(particulars.ReplaceAllString(message, "_"), 100)
}

// refusedWrite returns the first write of a step that was refused as invalid, unless the operator has then found another way.
func refusedWrite(r *search.Recording, step int) *history.Record {
	var open []*history.Record
	for _, record := range r.During(step) {
		w := record.Request
		if w == nil || !w.IsWrite() || !r.ByOperator(record) || story.IsRoutine(w.Object) {
			continue
		}
		invalid := w.Code == http.StatusUnprocessableEntity || w.Code == http.StatusBadRequest || w.Code == http.StatusRequestEntityTooLarge
		if invalid && !outdated.MatchString(w.Message) {
			open = append(open, record)
		}
		open = slices.DeleteFunc(open, func(refused *history.Record) bool {
			v := refused.Request
			return w.Accepted() && v.Spelled() == w.Spelled() && (v.Object == w.Object || v.GenerateName != "" && v.GenerateName == w.GenerateName)
		})
	}
	if len(open) == 0 {
		return nil
	}
	return open[0]
}

// outdated refusals are for a write that has lost a race.
var outdated = regexp.MustCompile(`metadata\.(uid|resourceVersion)|no new finalizers|rejected our request|[Pp]recondition`)

// lastResults returns how each key's last reconcile up to the end of a step has ended.
func lastResults(r *search.Recording, step int) []*history.Record {
	last := map[string]*history.Record{}
	for n := range step + 1 {
		for _, record := range r.During(n) {
			if record.Mark != nil && record.Mark.Kind == history.Crashed {
				clear(last)
			}
			if record.Result == nil || !r.ByOperator(record) {
				continue
			}
			if began := r.At(record.Result.Reconcile); began != nil {
				last[began.Reconcile.String()] = record
			}
		}
	}
	return slices.SortedFunc(maps.Values(last), func(a, b *history.Record) int { return cmp.Compare(a.Seq, b.Seq) })
}

// failure returns the first result with an error that the user has not declared.
func (s *subject) failure(results []*history.Record) *history.Result {
	for _, r := range results {
		expected := slices.ContainsFunc(s.cfg.ExpectReconcileErrors, func(text string) bool { return strings.Contains(r.Result.Error, text) })
		if r.Result.Error != "" && !expected {
			return r.Result
		}
	}
	return nil
}

// blame returns the trouble as a finding. If the cluster is at fault, it says that once and returns nil.
func (s *subject) blame(t *trouble) *search.Difference {
	switch {
	case t == nil:
		return nil
	case t.lacks != "":
		s.coverage.say("Some cases were not judged, since the operator needs %s.", t.lacks)
		return nil
	}
	return &t.Difference
}

// note makes a difference a note, with the reason. Notes with one reason are told as one.
func note(d *search.Difference, reason string) *search.Difference {
	if d == nil {
		return nil
	}
	return &search.Difference{Key: reason, Text: reason + "; for example, " + cmp.Or(d.Text, d.Key), Grade: search.Harmless, Mask: d.Mask, Certain: true}
}
