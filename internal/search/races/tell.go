package races

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search"
)

var gerunds = map[string]string{"create": "creating", "update": "updating", "patch": "patching", "delete": "deleting", "deletecollection": "deleting"}

// tell gives an outcome its story, its focus and its pin.
func (a *attempt) tell(outcome *search.Outcome, lab *search.Lab) {
	r, beside := outcome.Run, outcome.Beside
	parts := told{place: a.place, during: beside.StepName(a.to), doing: gerunds[a.write.Verb] + " " + a.write.Resource}
	if a.from > 0 && a.from < a.to {
		parts.during = beside.StepName(a.from) + " and " + parts.during
	}
	names, story := lab.Names(beside), beside.Story()
	inWords := func(w write) string {
		what := names.Plain(story.Name(w.Object))
		if w.Subresource != "" {
			what = fmt.Sprintf("the %s of %s", w.Subresource, what)
		}
		return gerunds[w.Verb] + " " + what
	}
	writes := newSurvey(beside, names).writes
	if i := slices.IndexFunc(writes, func(w write) bool { return w.write == a.write && w.step == a.step && w.nth == a.nth }); i >= 0 {
		parts.doing = inWords(writes[i])
		if i+1 < len(writes) && writes[i+1].inStep == writes[i].inStep {
			parts.next = inWords(writes[i+1])
		}
	} else if a.write.Verb != "" {
		parts.doing += " " + strings.Trim(a.write.Namespace+"/"+a.write.Name, "/")
	}
	outcome.Story, outcome.Focus, outcome.Pin = a.story(parts), a.focus(r), a.pin(beside)
}

// focus returns the write that the plan has hit, or else the mark with which its effect begins.
func (a *attempt) focus(r *search.Recording) history.Seq {
	i := slices.IndexFunc(r.Records, func(record *history.Record) bool {
		kind := cmp.Or(record.Mark, &history.Mark{}).Kind
		switch a.form {
		case atWrite:
			return record.Request != nil && record.Request.IsWrite() && record.Request.Fault != "" && r.ByOperator(record)
		case atWriteThenStep:
			return kind == history.Crashed
		}
		return kind == history.Step && a.from <= r.Last() && record.Seq > r.Steps[a.from].Began
	})
	if i < 0 {
		return 0
	}
	return r.Records[i].Seq
}

// pin returns the calls that bring the plan about in an ordinary test.
func (a *attempt) pin(undisturbed *search.Recording) string {
	when := "before " + undisturbed.StepName(max(a.begins(), 1))
	if a.to > a.begins() || a.form == inSteps {
		when += "; go on to " + undisturbed.StepName(a.to)
	}
	lines := []string{"// " + strings.TrimSuffix(when+"; "+a.pinEnd, "; ")}
	for _, injection := range a.injections {
		lines = append(lines, fmt.Sprintf("framework.Inject(t, op, %s)", injection))
	}
	return strings.Join(lines, "\n")
}
