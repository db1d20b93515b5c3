package story

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
)

// failingRuns finds the reconciles that have panicked, and the tasks whose last finished reconcile has failed.
func (sc *scene) failingRuns() (causes []cause) {
	for _, last := range sc.lastRuns {
		if r := findLast(sc.finishedRuns(last.task()), func(r *run) bool { return facts.IsPanic(r.result.Result.Error) }); r != nil {
			causes = append(causes, sc.failure(r, rankPanic))
		}
	}
	for _, outcome := range facts.LastOutcomes(sc.Index, sc.records) {
		if r := sc.runs[outcome.Began]; outcome.Error != "" && sc.isLive(r.Record) {
			causes = append(causes, sc.failure(r, rankRetry))
		}
	}
	return causes
}

// finishedRuns returns the reconciles of a task that have ended during the test.
func (sc *scene) finishedRuns(t task) []*run {
	return filter(sc.runsOf[t], func(r *run) bool { return r.result != nil && r.result.Seq > sc.since })
}

func (sc *scene) failure(r *run, rank rank) cause {
	err := r.result.Result.Error
	n := len(filter(sc.finishedRuns(r.task()), func(other *run) bool { return other.result.Result.Error == err }))
	gist, text := fmt.Sprintf("%s %s %s%s", r, Outcome(r.result.Result), times(n), sc.placeOfPanic(err)), ""
	if w := findLast(r.requests, isWrite); w != nil && w.Request.Message != "" && strings.Contains(err, w.Request.Message) {
		text = "it " + sc.Write(w)
	}
	return cause{gist, line{text: text, quote: err}, rank, r.Seq, fmt.Sprint("failing", r.worker())}
}

var sourceAtEnd = regexp.MustCompile(` at \S+:\d+$`)

// placeOfPanic returns the line of code that the background failures have for a reconcile's error, like " at a.go:1", or "".
func (sc *scene) placeOfPanic(err string) string {
	return sourceAtEnd.FindString(findLast(sc.failures, func(failure string) bool { return quotes(failure, err) }))
}

// refusals finds the requests that were refused, and have not succeeded since.
func (sc *scene) refusals() (causes []cause) {
	requests := filter(sc.records, func(r *history.Record) bool { return r.Request != nil && !r.Request.Cached && !has(r, history.Proxy) })
	for _, same := range groupBy(requests, func(r *history.Record) string {
		w := r.Request
		return fmt.Sprint(r.Actor, r.Cluster, w.Verb, w.Spelled(), w.Namespace, "/", cmp.Or(w.GenerateName, w.Name))
	}) {
		r := lastOf(same)
		w := r.Request
		if w.Accepted() || w.Code == 0 {
			continue
		}
		c := cause{
			gist: fmt.Sprintf("the server refused to %s (%s)", sc.attempt(r), w.Refusal()),
			line: line{text: sc.doer(r) + " " + sc.Write(r), quote: w.Message},
			seq:  r.Seq, like: fmt.Sprint("refused", r.Actor, w.Verb, w.Resource),
		}
		in := sc.runOf(r)
		switch outdated := w.Code == http.StatusConflict && w.Reason != "AlreadyExists"; {
		case has(r, history.Operator) && w.Denied():
			c.rank, c.gist = rankDenied, fmt.Sprintf("RBAC does not let the operator %s %s", w.Verb, w.Spelled())
		case !isWrite(r):
			continue
		case has(r, history.Test):
			c.rank = rankEarlierRefusal
			// A later call shows that the refusal has not ended the test.
			if r == sc.action && sc.lastMark(history.Call, r.Seq) == nil {
				c.rank = rankTestRefused
			}
			if outdated {
				c.gist, c.line = sc.outdatedWrite(r)
			}
		case w.Code == http.StatusNotFound, w.Reason == "AlreadyExists":
			continue
		case has(r, history.System):
			c.rank = rankIgnoredRefusal
			if outdated {
				continue
			}
		case in != nil && (in.result == nil || in.result.Result.Error != "" || outdated && in != lastOf(sc.runsOf[in.task()])):
			continue // the reconcile's own error is a cause already, or a later reconcile could have repeated the write
		default:
			c.rank = rankIgnoredRefusal
			if outdated {
				c.gist, c.line = sc.outdatedWrite(r)
			}
			if in != nil {
				c.gist += ", and the reconcile did not return that error"
			}
		}
		causes = append(causes, c)
	}
	return causes
}

// outdatedWrite names the write that another has lost a race to.
func (sc *scene) outdatedWrite(write *history.Record) (gist string, evidence line) {
	w := write.Request
	gist = fmt.Sprintf("%s wrote an outdated version of %s%s", sc.doer(write), sc.Name(w.Object), at(w.Source))
	versions := sc.versions[placeOf(write)]
	if i := slices.IndexFunc(versions, func(c *history.Record) bool { return c.Change.Revision > w.Expected }); w.Expected != 0 && i >= 0 {
		return gist, line{text: "after that version was read, " + sc.Cause(versions[i])}
	}
	return gist, line{quote: w.Message}
}

// stoppedOperators finds the operators that no longer ran when the test acted.
func (sc *scene) stoppedOperators() (causes []cause) {
	marks := filter(sc.Records, func(r *history.Record) bool {
		return has(r, history.Operator) && (isMark(r, history.Started) || isMark(r, history.Stopped))
	})
	// Each replica has marks of its own.
	starts := filter(marks, func(r *history.Record) bool { return isMark(r, history.Started) })
	if last := lastOf(marks); last != nil && 2*len(starts) <= len(marks) && isMark(last, history.Stopped) && last.Seq > sc.since && sc.action != nil && last.Seq < sc.action.Seq {
		causes = append(causes, cause{gist: sc.Mark(last) + " before the test's last action, and has not started again", rank: rankStopped, seq: last.Seq})
	}
	return causes
}
