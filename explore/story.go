package explore

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// shownWrites is how many lines a finding's timeline has at most, on each side of the disturbance.
const shownWrites = 15

var gerunds = map[string]string{"create": "creating", "update": "updating", "patch": "patching", "delete": "deleting", "deletecollection": "deleting"}

// inWords reads like "creating Secret default/key".
func (w *write) inWords() string {
	what := w.kind + " " + w.object
	if w.Subresource != "" {
		what = fmt.Sprintf("the %s of %s", w.Subresource, what)
	}
	return gerunds[w.Verb] + " " + strings.TrimSpace(what)
}

func (b *baseline) tell(p plan, r *record, differences []difference) Finding {
	f := Finding{Plan: p.String(), Story: b.story(p, r), Writes: r.timeline(p)}
	for _, d := range differences {
		f.Differences = append(f.Differences, d.text)
	}
	return f
}

func (b *baseline) story(p plan, r *record) string {
	var doing string
	if i := slices.IndexFunc(r.writes, func(w *write) bool { return w.disturbed }); i >= 0 {
		doing = r.writes[i].inWords()
	}
	switch p.kind {
	case crash:
		return "The operator crashed after " + doing + b.beforeWhat(p.target)
	case refusal:
		return "The operator got a server error when " + doing
	case conflict:
		return "The operator got a conflict when " + doing
	case lostReply:
		return "The operator got a time-out when " + doing + ", although the write was carried out"
	case lostWithEvents:
		return "The operator got a time-out when " + doing + ", although the write was carried out, and its cache did not show it yet"
	case lag:
		return fmt.Sprintf("The operator's cache of %s lagged behind the others through step %d", p.resource, p.from)
	case lagOwnWrites:
		return fmt.Sprintf("The operator's cache of %s lagged behind its own writes through step %d", p.resource, p.from)
	case olderState:
		return fmt.Sprintf("The operator restarted after step %d, and first saw the cluster as it was before %s", p.to, doing)
	}
	return fmt.Sprintf("The operator saw nothing from the start of step %d to the end of step %d", p.from, p.to)
}

// beforeWhat names the write that follows in the same step of an undisturbed run.
func (b *baseline) beforeWhat(t target) string {
	changes := slices.DeleteFunc(slices.Clone(b.writes), func(w *write) bool { return !w.changed })
	i := slices.IndexFunc(changes, func(w *write) bool { return w.target == t })
	if i < 0 || i+1 == len(changes) || changes[i+1].step != changes[i].step {
		return ""
	}
	return ", before " + changes[i+1].inWords()
}

// timeline lists the steps, and the writes that changed something or failed.
func (r *record) timeline(p plan) (lines []string) {
	centre := 0
	for n := range r.steps {
		if n > 0 {
			lines = append(lines, fmt.Sprintf("step %d", n))
		}
		if n == p.from && n > 0 {
			centre = len(lines) - 1
		}
		for _, w := range r.writes {
			line := "  " + w.inWords()
			if w.code == http.StatusConflict && w.Verb == "create" {
				line += ": Already Exists"
			} else if w.code/100 != 2 {
				line += ": " + http.StatusText(w.code)
			}
			if w.step == n && w.disturbed {
				centre, line = len(lines), line+"   <- here"
			}
			if w.step == n && (w.changed || w.code/100 != 2 || w.disturbed) && (len(lines) == 0 || line != lines[len(lines)-1] || w.changed) {
				lines = append(lines, line)
			}
		}
	}
	if end := centre + shownWrites + 1; end < len(lines) {
		lines = append(lines[:end], fmt.Sprintf("(%d more)", len(lines)-end))
	}
	if start := centre - shownWrites; start > 0 {
		lines = append([]string{fmt.Sprintf("(%d earlier)", start)}, lines[start:]...)
	}
	return lines
}
